//go:build linux

// Package filelock takes the locks that all egressd processes on a machine share.
//
// A user can suspend their own `egressd run` at any moment, with Ctrl-Z or by freezing their session's
// cgroup, and no process can refuse to be frozen. If it held such a lock then, no guard could start.
// So a process that has waited for long kills a holder that is suspended. That is safe, as a guard
// withstands the death of its daemon at any step.
package filelock

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/process"
)

// patience is how long a waiter rests between two looks at the holder.
const patience = time.Second

// Lock waits for the exclusive lock on a file or folder, which is held until the file is closed.
// Only root must be able to open it.
func Lock(file *os.File) error {
	fd := int(file.Fd())
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	taken := make(chan struct{})
	defer close(taken)
	go func() {
		for {
			select {
			case <-taken:
				return
			case <-time.After(patience):
				if pid := holderOf(info); pid > 0 && isSuspended(pid) {
					_ = unix.Kill(pid, unix.SIGKILL)
				}
			}
		}
	}()
	for {
		if err := unix.Flock(fd, unix.LOCK_EX); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("flock", err)
		}
	}
}

// holderOf returns the process that has the exclusive lock on a file, or 0 if none is in sight.
func holderOf(file unix.Stat_t) int {
	name := fmt.Sprintf("%02x:%02x:%d", unix.Major(file.Dev), unix.Minor(file.Dev), file.Ino)
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// "1: FLOCK ADVISORY WRITE PID FILE 0 EOF". A waiter's line has an arrow after the number.
		if f := strings.Fields(line); len(f) > 5 && f[1] == "FLOCK" && f[3] == "WRITE" && f[5] == name {
			pid, _ := strconv.Atoi(f[4])
			return pid
		}
	}
	return 0
}

func isSuspended(pid int) bool {
	group, err := cgroup.Of(pid)
	return process.IsStopped(pid) || err == nil && group.IsFrozen()
}
