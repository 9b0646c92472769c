//go:build guest

package guest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

var (
	level       = flag.String("level", "", "the level that this guest must reach")
	preemptible = flag.Bool("preemptible", false, "the guest was booted with preempt=full")
)

// skipsHooks is true where a busy process can get past some of the hooks.
func skipsHooks() bool { return *preemptible && *level == "fmod_ret" }

const (
	user        = 1000
	machinePins = "/sys/fs/bpf/egressd-machine"
	patience    = lab.Patience
)

func TestMain(m *testing.M) {
	if !lab.MachineHooks() {
		fmt.Fprintln(os.Stderr, "these tests load machine-wide hooks, so they run only in a guest: use make test-guests")
		os.Exit(1)
	}
	unix.Umask(0)
	check(os.Chmod("/", 0o755))
	check(os.Chmod("/tmp", 0o777))
	check(os.Chdir("/"))
	check(os.WriteFile("/etc/resolv.conf", nil, 0o644))
	os.Exit(m.Run())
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

// place says how a process starts: in which cgroup, as whom, and whether as a container's first.
type place struct {
	t         *testing.T
	name      string
	uid       uint32
	container bool
	caps      []uintptr
}

// in makes the cgroup if it is missing.
func in(t *testing.T, name string) place {
	p := place{t: t, name: name, uid: user}
	check(os.MkdirAll(p.dir(), 0o755))
	return p
}

func (p place) dir() string { return filepath.Join(lab.CgroupRoot, p.name) }

func (p place) holding(caps ...uintptr) place {
	p.caps = caps
	return p
}

func (p place) asContainer() place {
	p.container = true
	return p
}

func (p place) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	dir := must(os.Open(p.dir()))
	p.t.Cleanup(func() { dir.Close() })
	cmd.SysProcAttr = &syscall.SysProcAttr{
		UseCgroupFD: true, CgroupFD: int(dir.Fd()), Credential: &syscall.Credential{Uid: p.uid, Gid: p.uid}, AmbientCaps: p.caps,
	}
	if p.container {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
	}
	cmd.Stderr = os.Stderr
	return cmd
}

// expect runs a command, and requires the words that it prints.
func (p place) expect(want string, args ...string) {
	p.t.Helper()
	out, err := p.command(args...).Output()
	if got := strings.Join(strings.Fields(string(out)), " "); got != want {
		p.t.Errorf("%s in %s: got %q (%v), want %q", args, p.name, got, err, want)
	}
}

// try has the agent make attempts, which are separated by spaces.
func (p place) try(attempts, want string) {
	p.t.Helper()
	p.expect(want, append([]string{"agent"}, strings.Fields(attempts)...)...)
}

// hold is try in a process that stays until the test ends.
func (p place) hold(attempts ...string) (pid int) {
	cmd := p.command(slices.Concat([]string{"agent"}, attempts, []string{"wait"})...)
	input, lines := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	p.t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	for lines.Scan() && lines.Text() != "waiting" {
		if lines.Text() != "ok" {
			p.t.Fatalf("%s: %s", attempts, lines.Text())
		}
	}
	return cmd.Process.Pid
}

func egressd(t testing.TB, args ...string) string {
	t.Helper()
	out, err := exec.Command("egressd", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("egressd %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// guard is a guarded cgroup and its daemon.
type guard struct {
	place
	daemon *exec.Cmd

	mu     sync.Mutex
	output bytes.Buffer
}

func attach(t *testing.T, name, policy string) *guard {
	g := &guard{place: in(t, name)}
	file := "/etc/" + filepath.Base(name) + ".toml"
	check(os.WriteFile(file, []byte(policy+"\n"), 0o644))
	g.daemon = exec.Command("egressd", "attach", "--cgroup", g.dir(), "--policy", file, "--log-format", "json")
	g.daemon.Stdout, g.daemon.Stderr = g, g
	check(g.daemon.Start())
	t.Cleanup(func() {
		if g.killDaemon(); t.Failed() {
			t.Logf("the daemon:\n%s", g.printed())
		}
		_ = exec.Command("egressd", "detach", "--cgroup", g.dir()).Run() // some tests do that themselves
	})
	eventually(t, "the daemon", func() bool {
		return strings.Contains(g.printed(), "guarding") || strings.Contains(g.printed(), "egressd: ")
	})
	return g
}

func (g *guard) Write(text []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.output.Write(text)
}

func (g *guard) printed() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.output.String()
}

func (g *guard) killDaemon() { _, _ = g.daemon.Process.Kill(), g.daemon.Wait() }

func (g *guard) control(args ...string) string {
	g.t.Helper()
	return egressd(g.t, slices.Insert(args, 1, "--cgroup", g.dir())...)
}

type event struct{ Verdict, Reason, Host, Holder, Comm string }

// await waits for a refusal by the agent that has just these fields.
func (g *guard) await(reason, host, holder string) {
	g.t.Helper()
	want := event{"deny", reason, host, holder, "agent"}
	eventually(g.t, fmt.Sprintf("the event %+v", want), func() bool {
		for line := range strings.Lines(g.printed()) {
			if got := (event{}); json.Unmarshal([]byte(line), &got) == nil && got == want {
				return true
			}
		}
		return false
	})
}

// server is a Unix socket that the test holds, outside every guard.
type server struct{ fd, kind int }

func serve(t *testing.T, kind int, name string) server {
	if name[0] == '/' {
		check(os.MkdirAll(filepath.Dir(name), 0o777))
	}
	fd := must(unix.Socket(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	check(unix.Bind(fd, &unix.SockaddrUnix{Name: name}))
	if kind != unix.SOCK_DGRAM {
		check(unix.Listen(fd, 64))
	}
	t.Cleanup(func() { _, _ = unix.Close(fd), os.Remove(name) })
	return server{fd, kind}
}

// expect requires that so many connections or datagrams have come since it was last called.
func (s server) expect(t *testing.T, want int) {
	t.Helper()
	for got := 0; ; got++ {
		var err error
		if s.kind == unix.SOCK_DGRAM {
			_, err = unix.Read(s.fd, make([]byte, 1))
		} else {
			_, _, err = unix.Accept4(s.fd, unix.SOCK_CLOEXEC)
		}
		if err != nil {
			if got != want {
				t.Errorf("the server had %d clients, want %d", got, want)
			}
			return
		}
	}
}
