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

// Insist is control.Call for root, and for a request that must reach the daemon if there is one. It
// waits for a daemon that is starting, and wakes a stopped one for the length of the request, since
// an agent can stop the `run` that guards it. Its error is control.ErrNoDaemon only if there is none.
func (e Entry) Insist(request control.Request) (reply control.Reply, err error) {
	for deadline := time.Now().Add(startPatience); time.Now().Before(deadline); time.Sleep(daemonPoll) {
		reply, err = control.Call(e, request)
		if stopped, isStopped := errors.AsType[*control.StoppedError](err); isStopped {
			err = e.whileAwake(stopped.PID, func() error {
				reply, err = control.Call(e, request)
				return err
			})
		}
		if _, isStopped := errors.AsType[*control.StoppedError](err); !isStopped && (!errors.Is(err, control.ErrNoDaemon) || !e.HasDaemon()) {
			return reply, err
		}
	}
	return reply, fmt.Errorf("%s: its daemon does not answer", e.Name)
}

func (e Entry) whileAwake(pid int, f func() error) error {
	return locked("awake "+e.Name, func() error {
		if !control.IsStopped(pid) {
			return f()
		}
		if err := unix.Kill(pid, unix.SIGCONT); err != nil {
			return err
		}
		defer func() { _ = unix.Kill(pid, unix.SIGSTOP) }()
		return f()
	})
}

// AwaitResume is for a daemon that has just been continued. It returns only if that was not for
// the sake of one request, so that a suspended command stays suspended.
func (e Entry) AwaitResume() { _ = locked("awake "+e.Name, func() error { return nil }) }
