//go:build linux

package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// makeWay asks the daemon in charge of a node to leave it to the sender.
	makeWay = unix.SIGUSR1
	// yieldWithin is how long it has to do so before it is killed. Its guards stay in force either way.
	yieldWithin = 20 * time.Second
	lockPoll    = 10 * time.Millisecond
)

// charge is the right to change the node's guards, which one daemon has at a time. It is a POSIX
// lock, since the kernel names the process that holds one.
type charge struct{ file *os.File }

func openCharge() (charge, error) {
	file, err := os.OpenFile(filepath.Join(stateFolder, "daemon.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	return charge{file}, err
}

func (c charge) set(kind int16) error {
	return unix.FcntlFlock(c.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind})
}

// holder returns the other process that is in charge, or 0.
func (c charge) holder() int {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(c.file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// take returns once this daemon is in charge.
func (c charge) take() error {
	for began := time.Now(); ; time.Sleep(lockPoll) {
		err := c.set(unix.F_WRLCK)
		if err == nil {
			return nil
		}
		signal, waited := makeWay, time.Since(began)
		if waited > 2*yieldWithin {
			return fmt.Errorf("take over from the node's other daemon: %w", err)
		} else if waited > yieldWithin {
			signal = unix.SIGKILL
		}
		if pid := c.holder(); pid > 0 {
			_ = unix.Kill(pid, signal) // it may just have ended
		}
	}
}

// yield gives the charge up, and returns when ctx ends or the successor has died.
func (c charge) yield(ctx context.Context) error {
	if err := c.set(unix.F_UNLCK); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
		if c.holder() == 0 {
			return errStartAgain
		}
	}
}
