package cgroup

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// reportVariable makes the test binary print its own group and exit.
const reportVariable = "CGROUP_TEST_REPORT"

func TestMain(m *testing.M) {
	if os.Getenv(reportVariable) != "" {
		g, err := Of(os.Getpid())
		if err != nil {
			g.Name = err.Error()
		}
		_, _ = os.Stdout.WriteString(g.Name + " " + g.Path)
		return
	}
	lab.Isolate(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ensure(t *testing.T, spec string) Group {
	t.Helper()
	g := must(Ensure(spec))
	t.Cleanup(func() {
		top, _, _ := strings.Cut(g.Name, "/")
		if err := must(Resolve(top)).Destroy(); err != nil {
			t.Error(err)
		}
	})
	return g
}

func commandIn(t *testing.T, g Group, args ...string) *exec.Cmd {
	t.Helper()
	dir := must(os.Open(g.Path))
	t.Cleanup(func() { _ = dir.Close() })
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	return cmd
}

func TestResolve(t *testing.T) {
	ensure(t, "system.slice/web.slice")
	must(create("system.slice/web.slice/web.service"))
	ensure(t, "docker")
	pasted := " agent.slice/\r\n"
	for spec, want := range map[string]string{
		"agent.slice":                 "agent.slice",
		pasted:                        "agent.slice",
		"ai-agents-ci.slice":          "ai.slice/ai-agents.slice/ai-agents-ci.slice",
		"ai.slice/ai-agents.slice":    "ai.slice/ai-agents.slice",
		"/sys/fs/cgroup//agent.slice": "agent.slice",
		"/agent.slice/job":            "agent.slice/job",
		"/docker/abc":                 "docker/abc",
		"./plain-name":                "plain-name",
		"web.service":                 "system.slice/web.slice/web.service",
		"":                            "",
		"/":                           "",
		"-.slice":                     "",
		"/sys/fs/cgroup":              "",
	} {
		g, err := Resolve(spec)
		if err != nil || g.Name != want || g.Path != path.Join(lab.CgroupRoot, want) {
			t.Errorf("Resolve(%q) = %+v, %v; want %q", spec, g, err, want)
		}
		if again, err := Resolve(g.Name); again != g {
			t.Errorf("the name of %+v resolves to %+v, %v", g, again, err)
		}
	}
	if g := must(Resolve("agent.slice")); g.ID != 0 {
		t.Errorf("Resolve created %+v", g)
	}
}

func TestRefusesWhatIsNoGroup(t *testing.T) {
	for _, spec := range []string{
		"..", "a/../../b", "/tmp/x", "/sys/fs/cgroupies", "a--b.slice", "-a.slice", ".slice", "a\nb", "cgroup.procs", "absent.service",
	} {
		if g, err := Ensure(spec); err == nil {
			t.Errorf("Ensure(%q) = %+v, want an error", spec, g)
		}
	}
}

func TestContains(t *testing.T) {
	for _, c := range []struct {
		outer, inner string
		want         bool
	}{
		{"a", "a", true}, {"a", "a/b", true}, {"", "a", true}, {"", "", true},
		{"a", "ab", false}, {"a/b", "a", false}, {"a", "", false}, {"", "../a", false},
	} {
		if got := (Group{Name: c.outer}).Contains(Group{Name: c.inner}); got != c.want {
			t.Errorf("%q contains %q: %v", c.outer, c.inner, got)
		}
	}
}

func TestProcessesAreFoundAndKilled(t *testing.T) {
	outer, inner := ensure(t, "ai.slice"), ensure(t, "ai-agents.slice")
	cmd := commandIn(t, inner, "sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if got := must(Of(cmd.Process.Pid)); got != inner {
		t.Errorf("Of = %+v, want %+v", got, inner)
	}
	if got := must(outer.Procs()); !slices.Equal(got, []int{cmd.Process.Pid}) {
		t.Errorf("Procs = %v, want %d", got, cmd.Process.Pid)
	}
	if err := outer.Destroy(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err == nil || must(Resolve(outer.Name)).ID != 0 {
		t.Errorf("the process (%v) or the group outlived Destroy", err)
	}
	if err := must(Resolve("")).Destroy(); err == nil {
		t.Error("Destroy took the root")
	}
}

func TestNewRunClearsUpAfterTheDead(t *testing.T) {
	own := must(Of(os.Getpid()))
	orphan := must(create(path.Join(own.Name, RunPrefix+"4194305-x"))) // past the highest pid
	first, second := must(NewRun()), must(NewRun())
	for _, g := range []Group{first, second} {
		if g.Contains(own) || !strings.HasPrefix(path.Base(g.Name), RunPrefix) || g.ID == 0 || must(Resolve(g.Name)) != g {
			t.Errorf("NewRun = %+v", g)
		}
	}
	if first == second || must(Resolve(orphan.Name)).ID != 0 {
		t.Errorf("got %+v and %+v, or %q is still there", first, second, orphan.Name)
	}
	if err := errors.Join(first.Destroy(), second.Destroy()); err != nil {
		t.Error(err)
	}
}

func TestNewJobRefusesAGroupThatLostItsGuard(t *testing.T) {
	old := ensure(t, "agent.slice")
	if err := old.Destroy(); err != nil {
		t.Fatal(err)
	}
	if job, err := old.NewJob(); err == nil {
		t.Errorf("made %+v in a removed group", job)
	}
	current := ensure(t, "agent.slice")
	if job, err := old.NewJob(); err == nil {
		t.Errorf("made %+v in a replaced group", job)
	}
	if job := must(current.NewJob()); !current.Contains(job) {
		t.Errorf("NewJob = %+v", job)
	}
}

func TestLayouts(t *testing.T) {
	g := ensure(t, "box/inner")
	const blank = "mount -t tmpfs none /sys/fs/cgroup; "
	for name, c := range map[string]struct {
		namespace     uintptr
		prepare, want string
	}{
		"unified":             {0, ":", "box/inner /sys/fs/cgroup/box/inner"},
		"hybrid":              {0, blank + "mkdir /sys/fs/cgroup/unified; mount -t cgroup2 none /sys/fs/cgroup/unified", "box/inner /sys/fs/cgroup/unified/box/inner"},
		"subtree":             {0, "mount --bind /sys/fs/cgroup/box /sys/fs/cgroup", "inner /sys/fs/cgroup/inner"},
		"namespace":           {unix.CLONE_NEWCGROUP, blank + "mount -t cgroup2 none /sys/fs/cgroup", " /sys/fs/cgroup"},
		"namespace, no mount": {unix.CLONE_NEWCGROUP, ":", "box/inner /sys/fs/cgroup/box/inner"},
		"none":                {0, blank + ":", ErrNoV2.Error() + " "},
	} {
		cmd := commandIn(t, g, "sh", "-ec", c.prepare+`; exec "$0"`, must(os.Executable()))
		cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS | c.namespace
		cmd.Env = append(os.Environ(), reportVariable+"=1")
		if got, err := cmd.CombinedOutput(); err != nil || string(got) != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}
