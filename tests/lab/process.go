package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a running command whose output is being collected.
type Process struct {
	PID int

	lab            *Lab
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

// Start starts a command from [Cgroup.Command], and collects the streams that are not set.
func (l *Lab) Start(cmd *exec.Cmd) *Process {
	l.t.Helper()
	p := &Process{lab: l, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 2 * time.Second // A child left in the background may hold the pipes.
	if err := cmd.Start(); err != nil {
		l.t.Fatalf("starting %q: %v (make test installs what the tests need)", cmd.Args, err)
	}
	p.PID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // The status says it all.
		close(p.done)
	}()
	return p
}

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has printed so far on its standard error.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Await waits until the process has printed text on either stream.
func (p *Process) Await(text string) {
	p.lab.t.Helper()
	printed := func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) }
	if !poll(func() bool { return printed() || !p.Running() }) || !printed() {
		p.lab.t.Fatalf("%q was not printed by %v", text, p)
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal)
}

// Suspend sends SIGSTOP and waits until every thread has stopped, which on a busy machine takes a while.
func (p *Process) Suspend() {
	p.lab.t.Helper()
	p.Signal(unix.SIGSTOP)
	p.lab.must(unix.Waitid(unix.P_PID, p.PID, nil, unix.WSTOPPED, nil))
}

// Stop sends a signal and waits for the process to end.
func (p *Process) Stop(signal os.Signal) Result {
	p.lab.t.Helper()
	p.Signal(signal)
	return p.Wait()
}

// Wait waits for the process to end, for no longer than [Patience].
func (p *Process) Wait() Result {
	p.lab.t.Helper()
	return p.WaitFor(Patience)
}

// WaitFor is Wait with a limit of the caller's.
func (p *Process) WaitFor(limit time.Duration) Result {
	p.lab.t.Helper()
	select {
	case <-p.done:
	case <-time.After(limit):
		p.lab.t.Fatalf("still running after %v: %v", limit, p)
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Status: exitStatus(p.cmd.ProcessState), process: p}
}

// String gives the command line and the end of its output.
func (p *Process) String() string {
	const most = 4000
	end := func(s string) string { return s[max(0, len(s)-most):] }
	return fmt.Sprintf("%q\nstdout: %s\nstderr: %s", p.cmd.Args, end(p.Stdout()), end(p.Stderr()))
}

// Result is how a command ended. Its methods are assertions, and can be chained.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128 plus the number of the fatal signal.
	Status int

	process *Process
}

// OK requires status 0.
func (r Result) OK() Result {
	r.process.lab.t.Helper()
	return r.Exits(0)
}

// Exits requires this status.
func (r Result) Exits(status int) Result {
	r.process.lab.t.Helper()
	return r.require(r.Status == status, fmt.Sprint("status ", status))
}

// Fails requires any status but 0.
func (r Result) Fails() Result {
	r.process.lab.t.Helper()
	return r.require(r.Status != 0, "a failure")
}

// Says requires each text on one stream or the other.
func (r Result) Says(texts ...string) Result {
	r.process.lab.t.Helper()
	for _, text := range texts {
		r.require(strings.Contains(r.Stdout+r.Stderr, text), fmt.Sprintf("%q in the output", text))
	}
	return r
}

func (r Result) require(met bool, want string) Result {
	r.process.lab.t.Helper()
	if !met {
		r.process.lab.t.Fatalf("want %s, got status %d from %v", want, r.Status, r.process)
	}
	return r
}

func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// output is a buffer that can be read while it is written.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
