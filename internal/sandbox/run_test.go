package sandbox

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

func TestStatuses(t *testing.T) {
	freshTmp(t)
	dir := folder(t, "/tmp/programs", 0o755)
	closed := folder(t, "/tmp/root-only", 0o700)
	check(os.WriteFile(dir+"/plain", []byte("exit 7\n"), 0o755))
	check(os.WriteFile(dir+"/data", nil, 0o644))
	check(os.WriteFile(dir+"/true", nil, 0o644))
	check(os.WriteFile(closed+"/secret", []byte("exit 0\n"), 0o755))
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"true"}, 0, ""}, // past the one on PATH that cannot be executed
		{[]string{"sh", "-c", "exit 130"}, 130, ""},
		{[]string{"sh", "-c", "kill -KILL $$"}, 137, ""},
		{[]string{"plain"}, 7, ""},
		{[]string{"printf", "%s", "\xff"}, 0, "\xff"},
		{[]string{"data"}, 126, "permission denied"},
		{[]string{dir}, 126, "permission denied"},
		{[]string{closed + "/secret"}, 126, "permission denied"},
		{[]string{"secret"}, 127, "not found"},
		{[]string{"./absent"}, 127, "not found"},
		{[]string{""}, 127, "not found"},
		{[]string{"-user", "no-such-user", "true"}, 125, "no user"},
		{[]string{"-user", "4294967295", "true"}, 125, "no user"},
		{nil, 125, "no command"},
	} {
		cmd := supervised(c.args...)
		cmd.Env = []string{"PATH=" + closed + ":" + dir + ":/usr/bin:/bin"}
		if got, status := finish(cmd); status != c.status || !strings.Contains(got, c.says) {
			t.Errorf("%q: status %d and %q, want %d and %q", c.args, status, got, c.status, c.says)
		}
	}
}

func TestWhoRunsTheCommand(t *testing.T) {
	freshTmp(t)
	for _, c := range []struct {
		env, flags []string
		want       string
	}{
		{nil, nil, "65534 65534"},
		{[]string{"SUDO_UID=4321", "SUDO_GID=4322"}, nil, "4321 4322"},
		{[]string{"SUDO_UID=0", "SUDO_GID=0"}, nil, "65534 65534"},
		{[]string{"SUDO_UID=4321"}, []string{"-user", "4323"}, "4323 65534"},
	} {
		cmd := supervised(append(c.flags, "sh", "-c", "echo $(id -u) $(id -G)")...)
		cmd.Env = c.env
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Groups: []uint32{0, 6}}}
		if got, _ := finish(cmd); got != c.want {
			t.Errorf("%v %v: got %q, want %q", c.env, c.flags, got, c.want)
		}
	}
}

func TestNoPrivileges(t *testing.T) {
	freshTmp(t)
	for _, user := range []string{"65534", "0"} {
		cmd := supervised("-user", user, "sh")
		cmd.SysProcAttr = &syscall.SysProcAttr{AmbientCaps: []uintptr{unix.CAP_NET_RAW}}
		cmd.ExtraFiles = []*os.File{os.Stdin, os.Stdin}
		s := converse(t, cmd)
		s.expect("grep -c '^Cap.*0000000000000000' /proc/self/status", "5")
		s.expect("grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status", "NoNewPrivs: 1 Seccomp: 2")
		s.expect("ls /proc/self/fd", "0 1 2 3") // the last is ls's own
		s.expect("ls /sys/fs/bpf", "")
		s.await("grep -h ^Uid /proc/1/task/*/status | sort -u", "Uid: 0 0 0 0")
		s.expect("ls /proc/1/root/ >/dev/null 2>&1 || echo closed", "closed")
		s.expect("(echo $$ >/sys/fs/cgroup/cgroup.procs) 2>/dev/null; grep -c ^0::/agent.slice/ /proc/self/cgroup", "1")
	}
}

func TestWorkingDirectory(t *testing.T) {
	freshTmp(t)
	// The user could not change to it, but can be started in it.
	cmd := supervised("cat", "file")
	cmd.Dir = folder(t, folder(t, "/tmp/root-only", 0o700)+"/project", 0o755)
	check(os.WriteFile(cmd.Dir+"/file", []byte("here"), 0o644))
	if got, _ := finish(cmd); got != "here" {
		t.Errorf("got %q", got)
	}
}

func TestLeftoversAreReapedAndKilled(t *testing.T) {
	freshTmp(t)
	s := startShell(t)
	orphan := s.ask("sh -c 'true & echo $!'")
	s.await("test -e /proc/"+orphan+" || echo reaped", "reaped")
	s.expect("setsid sleep 600 >/dev/null 2>&1 & true", "")
	check(s.input.Close())
	check(s.cmd.Wait())
	if left := must(must(cgroup.Resolve("agent.slice")).Procs()); len(left) != 0 {
		t.Errorf("processes %v are left", left)
	}
}

func TestLeftoversAreNamedAndAskedToEnd(t *testing.T) {
	freshTmp(t)
	got, status := finish(supervised("sh", "-c", `mkfifo /tmp/up
		(trap 'echo tidy >/tmp/state; exit' TERM; echo >/tmp/up; while :; do :; done) &
		read line </tmp/up; exit 3`))
	if status != 3 || !strings.Contains(got, "left sh running") {
		t.Errorf("status %d and %q", status, got)
	}
	if state, _ := os.ReadFile("/tmp/state"); string(state) != "tidy\n" {
		t.Errorf("the server left %q", state)
	}
}

func TestASignalCutsTheGraceShort(t *testing.T) {
	freshTmp(t)
	s := converse(t, supervised("sh", "-c", "trap '' TERM; sleep 600 & exit 3"))
	s.line()
	check(s.cmd.Process.Signal(unix.SIGTERM))
	if _ = s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("it ended with %v", s.cmd.ProcessState)
	}
}

func TestEnvironmentChangesLeaveNoTrace(t *testing.T) {
	freshTmp(t)
	cmd := supervised("-user", "0", "-unset", "KEY", "sh")
	cmd.Env = append(os.Environ(), "OTHER=kept", "KEY=made-up-secret")
	s := converse(t, cmd)
	s.expect("echo $OTHER ${KEY-unset}", "kept unset")
	s.expect("cat /proc/*/environ 2>/dev/null | grep -ac made-up-secre[t]", "0")
}

func TestFilesAreShownOnlyInside(t *testing.T) {
	freshTmp(t)
	check(os.WriteFile("/tmp/roots", []byte("theirs"), 0o666))
	check(os.Symlink("roots", "/tmp/link"))
	missing := []string{"/run/new/trust/roots", "/run/bin/roots", "/etc/no-such/policies/ours.json"}
	s := startShell(t, "-file", "/tmp/link", "-file", missing[0], "-file", missing[1], "-file", missing[2])
	s.expect("cat /tmp/link "+strings.Join(missing, " "), "ours ours ours ours")
	s.expect("touch /tmp/link 2>/dev/null || ls /etc/passwd", "/etc/passwd")
	for _, path := range append(missing, "/run/new", "/etc/no-such") {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s shows outside", path)
		}
	}
	if got, status := finish(supervised("-file", "/tmp/absent", "true")); status != statusFailed {
		t.Errorf("a missing file in the user's folder gave %d and %q", status, got)
	}
}

func TestEmptiedFolders(t *testing.T) {
	freshTmp(t)
	check(os.WriteFile(folder(t, "/tmp/history", 0o755)+"/events", nil, 0o644))
	startShell(t).expect("ls /tmp/history", "events")
	startShell(t, "-empty", "/tmp/history", "-empty", "/tmp/absent").expect("ls /tmp/history", "")
}

func TestTheCommandDiesWithItsSupervisor(t *testing.T) {
	freshTmp(t)
	s := converse(t, supervised("sh", "-c", "trap '' HUP TERM; echo ready; sleep 120; echo survived"))
	s.line()
	check(s.cmd.Process.Kill())
	if rest := must(io.ReadAll(s.output)); len(rest) != 0 {
		t.Errorf("the command printed %q", rest)
	}
}

func TestSignalsArriveOnce(t *testing.T) {
	freshTmp(t)
	script := `for s in HUP INT QUIT TERM USR1 USR2; do trap "echo SIG$s" $s; done; echo ready; while :; do read line; done`
	cmd := supervised("sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s := converse(t, cmd)
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	s.line()
	for _, sig := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		for _, target := range []int{cmd.Process.Pid, -cmd.Process.Pid} {
			check(unix.Kill(target, sig))
			if got := s.line(); got != unix.SignalName(sig) {
				t.Fatalf("sent %v, and the command got %s", sig, got)
			}
		}
	}
}

func TestNohup(t *testing.T) {
	freshTmp(t)
	cmd := exec.Command("sh", "-c", `trap '' HUP; exec "$0" sh -c 'kill -HUP $$; echo survived'`, superviseProgram)
	if got, _ := finish(cmd); got != "survived" {
		t.Errorf("got %q", got)
	}
}

// BenchmarkRun gives the time that the sandbox adds to a command.
func BenchmarkRun(b *testing.B) {
	freshTmp(b)
	b.Chdir("/")
	spec := Spec{Args: []string{"true"}, Group: must(cgroup.Ensure("agent.slice")), Shared: true}
	// About as many entries as a desktop has in the directories that are mirrored.
	for range 100 {
		must(os.MkdirTemp("/run", ""))
	}
	for b.Loop() {
		must(Run(spec))
	}
}

func TestOnlyAParentsEnvironmentIsRead(t *testing.T) {
	if _, err := (sudoProcess{pid: os.Getppid()}).callerEnvironment(); err != nil {
		t.Errorf("the parent's: %v", err)
	}
	stranger := converse(t, exec.Command("cat"))
	if env, err := (sudoProcess{pid: stranger.cmd.Process.Pid}).callerEnvironment(); err == nil {
		t.Errorf("a process that took over sudo's id gave %d variables", len(env))
	}
}
