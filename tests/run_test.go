package tests

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestRunGuardsItsCommand(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	l.World.Site("secret.test")
	result := l.Egressd("run", "--allow", "listed.test", "--", "sh", "-c",
		"curl -s https://listed.test http://listed.test https://secret.test").Fails()
	if result.Stdout != strings.Repeat("hello from listed.test\n", 2) {
		t.Errorf("stdout is not the command's alone: %q", result.Stdout)
	}
	if !strings.Contains(result.Stderr, "secret.test") {
		t.Errorf("the summary lacks the denial: %q", result.Stderr)
	}
	wantUnasked(t, l, "secret")
	curl(l.Outside, "https://secret.test").OK()
}

func TestRunsExitStatus(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	for _, form := range [][]string{{"run", "--allow", "a.test", "--"}, {"run", "--cgroup", guard.Name, "--"}} {
		l.Egressd(append(form, "sh", "-c", "exit 42")...).Exits(42)
		l.Egressd(append(form, "/etc/hosts")...).Exits(126)
		l.Egressd(append(form, "no-such-program")...).Exits(127)
		if uid := l.Egressd(append(form, "id", "-u")...).OK(); uid.Stdout != "65534\n" || uid.Stderr != "" {
			t.Errorf("%v printed %q and %q", form, uid.Stdout, uid.Stderr)
		}
	}
	l.Egressd("run", "--allow", "*.com", "--", "true").Exits(125)
}

func TestRunLeavesNothingBehind(t *testing.T) {
	l := lab.New(t)
	l.Egressd("run", "--", "sh", "-c", "setsid sleep 600 >/dev/null 2>&1 &").OK()
	if left := pins(t); len(left) > 0 {
		t.Errorf("pins: %v", left)
	}
	for _, pattern := range []string{"/egressd-run-*", "/*/egressd-run-*"} {
		if left, _ := filepath.Glob(lab.CgroupRoot + pattern); len(left) > 0 {
			t.Errorf("cgroups: %v", left)
		}
	}
}

func TestKillingRunOpensNothing(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	wire := l.World.Capture()
	script := "echo started; for try in $(seq 100); do curl -s http://" + unlisted.V4.String() + "; sleep 0.01; done"
	run := l.Outside.Start("egressd", "run", "--", "sh", "-c", script)
	run.Await("started")
	run.Stop(syscall.SIGKILL) // It also waits a while for whatever still holds the output.
	if wire.Reached(unlisted.V4) {
		t.Fatal("the command got out")
	}
	curl(l.Outside, "http://"+unlisted.V4.String()).OK()
}

func TestRunEntersOnlyAGuardedCgroup(t *testing.T) {
	l := lab.New(t)
	l.Cgroup("open.slice")
	l.Egressd("run", "--cgroup", "open.slice", "--", "touch", "started").Exits(125).Says("open.slice")

	guard, other := l.Attach(""), l.Cgroup("other.slice").Attach("")
	other.Run("egressd", "run", "--cgroup", guard.Name, "--", "touch", "started").Exits(125)
	other.Run("egressd", "run", "--allow", "a.test", "--", "touch", "started").Exits(125)
	l.Outside.Shell("test ! -e started").OK()

	enter := []string{"run", "--cgroup", guard.Name, "--"}
	l.Egressd(append(append(append(enter, "egressd"), enter...), "touch", "started")...).OK()
	l.Outside.Shell("test -e started").OK()
}

func TestARunInheritsNothingFromTheOneBefore(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("listed.test")
	fetch := []string{"--", "curl", "-sS", "--resolve", "listed.test:443:" + site.V4.String()}
	// The runs go on until one has taken over the guard of an earlier one.
	l.Eventually("a recycled guard", func() bool {
		l.Egressd(append(append([]string{"run", "--allow", site.V4.String()}, fetch...), "https://listed.test/allowed")...).OK()
		l.Outside.Run("sleep", "0.2").OK() // for the kernel to release the cgroup
		l.Egressd(append(append([]string{"run"}, fetch...), "https://listed.test/refused")...).Fails().Says("refused 1 attempt")
		recycled, _ := filepath.Glob("/sys/fs/bpf/egressd-recycled/*")
		l.Egressd("detach", "--all").OK()
		return len(recycled) == 1
	})
	reached := func(path string) bool {
		return slices.ContainsFunc(l.World.Hits(), func(hit lab.Hit) bool { return hit.Data == path })
	}
	if !reached("/allowed") || reached("/refused") {
		t.Error("want only the allowed run's request at the server")
	}
	if left, _ := filepath.Glob("/sys/fs/bpf/egressd*/*"); left != nil {
		t.Errorf("pins: %v", left)
	}
}
