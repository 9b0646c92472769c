package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runInit is the life of PID 1. Its last report says how the command ended.
func runInit() int {
	runtime.LockOSThread()                                   // so that startCommand confines another thread than the one /proc/1 shows
	_ = os.WriteFile("/proc/self/comm", []byte(initName), 0) // else ps shows "exe"
	// A signal to everything in the cgroup must leave the command time to tidy up.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	supervisor := newLink(os.NewFile(linkFD, "supervisor"))
	var p plan
	if supervisor.Decode(&p) != nil {
		return statusFailed
	}
	status, err := serve(p, supervisor)
	if err != nil {
		_ = supervisor.Encode(report{Status: status, Failure: err.Error()})
	}
	return status
}

// serve builds the sandbox, and keeps it up until the command or the supervisor ends.
func serve(p plan, supervisor link) (status int, err error) {
	for _, sig := range p.Ignored {
		signal.Ignore(sig)
	}
	if err := isolateMounts(); err != nil {
		return statusFailed, err
	}
	hider, err := newHider(p)
	if err != nil {
		return statusFailed, fmt.Errorf("hiding sockets: %w", err)
	}
	if err := hider.furnish(p); err != nil {
		return statusFailed, err
	}
	tty := openTerminal()
	pid, status, err := startCommand(p, tty)
	if err != nil {
		return status, err
	}

	orders, changes, stale := receive[order](supervisor), reap(pid), hider.watcher.changes()
	var graceOver <-chan time.Time
	for err == nil {
		select {
		case o, alive := <-orders:
			if !alive {
				return statusFailed, nil
			}
			o.deliver(pid, tty)
			err = hider.obey(o)
		case change, anyChild := <-changes:
			if !anyChild {
				return 0, nil
			}
			r := report{Wait: change}
			if !change.Stopped() {
				r.Left, graceOver = terminateLeftovers(), time.After(grace)
			}
			if err := supervisor.Encode(r); err != nil {
				return 0, err
			}
		case <-graceOver:
			return 0, nil
		case err = <-stale:
			if err == nil {
				err = hider.update()
			}
		}
	}
	return statusFailed, fmt.Errorf("ended the command, as its sockets could not be kept hidden: %w", err)
}

func (o order) deliver(pid int, tty terminal) {
	// The command may have moved to another group, but not to one outside.
	if group, _ := unix.Getpgid(pid); group > 1 {
		if o.Foreground {
			tty.give(group)
		}
		if o.WholeGroup {
			pid = -group
		}
	}
	if o.Signal != 0 {
		_ = unix.Kill(pid, o.Signal)
	}
}

// reap collects every orphan, and tells when the command stops or ends. It closes
// the channel when no process is left.
func reap(command int) <-chan syscall.WaitStatus {
	changes := make(chan syscall.WaitStatus)
	go func() {
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
			if errors.Is(err, unix.ECHILD) {
				close(changes)
				return
			}
			if pid == command {
				changes <- status
			}
		}
	}()
	return changes
}
