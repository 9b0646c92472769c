package sandbox

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

// The test binary plays two more parts under these names, where anyone may run it.
const (
	superviseProgram = "/run/bin/supervise"
	dialProgram      = "/run/bin/dial"
)

func TestMain(m *testing.M) {
	Main()
	switch filepath.Base(os.Args[0]) {
	case filepath.Base(superviseProgram):
		Exit(superviseMain())
	case filepath.Base(dialProgram):
		dialMain()
	default:
		lab.Isolate(furnished{m})
	}
}

type furnished struct{ *testing.M }

func (m furnished) Run() int {
	check(os.Mkdir("/run/bin", 0o755))
	check(os.WriteFile(superviseProgram, must(os.ReadFile("/proc/self/exe")), 0o755))
	check(os.Link(superviseProgram, dialProgram))
	check(os.Setenv("PATH", "/run/bin:/usr/bin:/bin:/usr/sbin:/sbin"))
	check(os.Setenv("GORACE", "atexit_sleep_ms=0")) // or each of those parts sleeps for a second at its end
	check(os.Unsetenv("SUDO_UID"))
	check(os.Unsetenv("TMPDIR"))
	check(os.Unsetenv("SSH_AUTH_SOCK"))
	check(os.Chdir("/")) // the checkout may be closed to the command, or under a replaced /tmp
	setRules(policy.Layer{})
	return m.M.Run()
}

// setRules pins a guard's rules for agent.slice. It attaches no hook, so whatever is refused is the sandbox's doing.
func setRules(layer policy.Layer) {
	kernel := must(loader.Create(must(cgroup.Ensure("agent.slice")).Name))
	defer kernel.Close()
	check(unixsockets.Stage(kernel, must(policy.New(layer))))
}

// withRule adds one rule for the length of a test.
func withRule(t *testing.T, list policy.List, rule string) {
	var layer policy.Layer
	check(layer.Add(list, rule, policy.Source{}))
	setRules(layer)
	t.Cleanup(func() { setRules(policy.Layer{}) })
}

// freshTmp keeps a test, and the directories that Run makes, off the machine's /tmp.
func freshTmp(t testing.TB) {
	check(unix.Mount("tmpfs", "/tmp", "tmpfs", 0, ""))
	t.Cleanup(func() { check(unix.Unmount("/tmp", unix.MNT_DETACH)) })
}

// superviseMain is `egressd run --cgroup agent.slice`.
func superviseMain() int {
	var spec Spec
	flags := flag.NewFlagSet("supervise", flag.ExitOnError)
	flags.StringVar(&spec.User, "user", "", "")
	flags.Func("unset", "", func(name string) error {
		spec.EditEnv = func(env []string) []string { return unsetVariable(env, name) }
		return nil
	})
	flags.BoolFunc("member", "", func(string) error {
		spec.Rights = syscall.Credential{Uid: nobodyID, Gid: nobodyID}
		return nil
	})
	spec.Files = map[string][]byte{}
	flags.Func("file", "", func(path string) error { spec.Files[path] = []byte("ours "); return nil })
	flags.Func("empty", "", func(path string) error { spec.Emptied = append(spec.Emptied, path); return nil })
	spec.Notify = func(sentence string) { fmt.Fprintln(os.Stderr, sentence) }
	check(flags.Parse(os.Args[1:]))
	spec.Args, spec.Group, spec.Shared = flags.Args(), must(cgroup.Ensure("agent.slice")), true
	status, err := Run(spec)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return status
}

// dialMain says of each path whether a connection to it was made. With -spin it
// tries one until its input ends, and with -listen it listens on each.
func dialMain() {
	if os.Args[1] == "-listen" {
		for _, name := range os.Args[2:] {
			must(unix.FcntlInt(must(must(net.Listen("unix", name)).(*net.UnixListener).File()).Fd(), unix.F_DUPFD, 0))
		}
		time.Sleep(lab.Patience)
	} else if os.Args[1] == "-spin" {
		go func() {
			for !reaches(os.Args[2]) {
				continue
			}
			fmt.Println("reached")
		}()
		fmt.Println("spinning")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	for _, path := range os.Args[1:] {
		fmt.Println(map[bool]string{true: "reached", false: "refused"}[reaches(path)])
	}
}

func reaches(path string) bool {
	conn, err := net.Dial("unix", path)
	if errors.Is(err, unix.EPROTOTYPE) {
		conn, err = net.Dial("unixgram", path)
	}
	return err == nil && conn.Close() == nil
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func supervised(args ...string) *exec.Cmd {
	return exec.Command(superviseProgram, args...)
}

// finish returns what cmd prints, and its status.
func finish(cmd *exec.Cmd) (string, int) {
	out, _ := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode()
}

// shell is a program that a test talks to by lines: sh, unless it says otherwise.
type shell struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

func startShell(t *testing.T, flags ...string) *shell {
	t.Helper()
	s := converse(t, supervised(append(flags, "sh")...))
	s.expect("echo ready", "ready")
	return s
}

func converse(t *testing.T, cmd *exec.Cmd) *shell {
	s := &shell{t: t, cmd: cmd, input: must(cmd.StdinPipe()), output: bufio.NewReader(must(cmd.StdoutPipe()))}
	cmd.Stderr = cmd.Stdout
	check(cmd.Start())
	watchdog := time.AfterFunc(lab.Patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { _, _, _ = s.input.Close(), cmd.Wait(), watchdog.Stop() })
	return s
}

func (s *shell) line() string {
	s.t.Helper()
	line, err := s.output.ReadString('\n')
	if err != nil {
		s.t.Fatalf("the sandbox ended after %q: %v", line, err)
	}
	return strings.TrimSpace(line)
}

// ask runs a command, and returns its output as one line.
func (s *shell) ask(command string) string {
	s.t.Helper()
	must(fmt.Fprintf(s.input, "echo $( { %s; } 2>&1 )\n", command))
	return s.line()
}

func (s *shell) expect(command, want string) {
	s.t.Helper()
	if got := s.ask(command); got != want {
		s.t.Errorf("%s: got %q, want %q", command, got, want)
	}
}

// await asks until the answer is want. The shell's watchdog bounds it.
func (s *shell) await(command, want string) {
	s.t.Helper()
	for s.ask(command) != want {
		time.Sleep(5 * time.Millisecond)
	}
}
