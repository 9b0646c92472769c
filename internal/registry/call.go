//go:build linux

package registry

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/process"
)

const (
	// startPatience is far longer than a daemon takes to load the largest policy.
	startPatience = 20 * time.Second
	daemonPoll    = 2 * time.Millisecond
)

// Listen opens the guard's control socket. The caller has claimed the guard.
func (e Entry) Listen() (*net.UnixListener, error) {
	os.Remove(e.Socket()) // left by the daemon before
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: e.Socket()})
	if err != nil {
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	listener.SetUnlinkOnClose(false) // the next daemon may inherit it
	if err := ShareWithReaders(e.Socket(), 0o660); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Insist is control.Call for a request that must reach the daemon if there is one. It
// waits for a daemon that is starting, and wakes a stopped one for the length of the request, since
// an agent can stop the `run` that guards it. Its error is control.ErrNoDaemon only if there is none.
func (e Entry) Insist(request control.Request) (reply control.Reply, err error) {
	if os.Geteuid() != 0 { // only root can tell a starting daemon from none, or wake one
		return control.Call(e, request)
	}
	for deadline := time.Now().Add(startPatience); time.Now().Before(deadline); time.Sleep(daemonPoll) {
		if reply, err = e.callWaking(request); !errors.Is(err, control.ErrNoDaemon) || !e.HasDaemon() {
			return reply, err
		}
	}
	return reply, fmt.Errorf("%s: its daemon does not answer", e.Name)
}

// callWaking leaves a daemon that it had to wake stopped again. Until then it holds the lock by
// which AwaitResume tells that from a resumption.
func (e Entry) callWaking(request control.Request) (control.Reply, error) {
	var woken int
	var awake *os.File
	reply, err := control.CallWaking(e, request, func(pid int) {
		if awake == nil {
			awake, _ = takeLock(e.awakeLock(), unix.F_OFD_SETLKW, unix.F_RDLCK) // without it, a suspended command resumes
		}
		if unix.Kill(pid, unix.SIGCONT) == nil {
			woken = pid
		}
	})
	defer awake.Close()
	if woken != 0 && unix.Kill(woken, unix.SIGSTOP) == nil {
		for deadline := time.Now().Add(time.Second); !process.IsStopped(woken) && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	return reply, err
}

func (e Entry) awakeLock() string { return "awake " + e.Name }

// AwaitResume is for a daemon that has just been continued. It returns only if that was not for
// the sake of one request, so that a suspended command stays suspended.
func (e Entry) AwaitResume() {
	for isLocked(e.awakeLock()) {
		time.Sleep(daemonPoll)
	}
}
