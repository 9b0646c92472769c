package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sign-in that was made while none of the user's agents ran is the user's own, and needs no approval.
// Two files beside the approvals tell when that was. Each run holds a shared lock on one. The other,
// the idle mark, is made by the last run to end, if that leaves no sign-in waiting, and is removed by
// the next to start. A run that is killed therefore leaves no mark.
func (a Approvals) lockPath() string { return a.Path + ".lock" }
func (a Approvals) markPath() string { return a.Path + ".idle" }

// Begin reviews the sign-ins before an agent starts. The caller calls end when the agent has ended.
// onlyRuns says that the machine has no guard whose agents come and go unseen, as a service's do.
func (a Approvals) Begin(find func() SignIns, onlyRuns bool) (_ Review, end func(), _ error) {
	var lock *os.File
	err := a.makeFolder()
	if err == nil {
		lock, err = os.OpenFile(a.lockPath(), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return review(find(), nil), func() {}, fmt.Errorf("record the run: %w", err)
	}
	isAlone := func() bool { return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
	end = sync.OnceFunc(func() {
		defer lock.Close()
		if isAlone() {
			if r, err := a.Review(find(), time.Time{}); err == nil && r.Waiting == nil {
				_ = os.WriteFile(a.markPath(), nil, 0o600) // with no mark, a new sign-in waits for approval
			}
		}
	})
	var idleSince time.Time
	if onlyRuns && isAlone() {
		if mark, err := os.Stat(a.markPath()); err == nil {
			idleSince = changeTime(mark)
		}
	}
	r, err := a.Review(find(), idleSince)
	return r, end, errors.Join(err, unix.Flock(int(lock.Fd()), unix.LOCK_SH), a.removeMark())
}

func (a Approvals) removeMark() error {
	if err := os.Remove(a.markPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// changeTime is when a file was last written or renamed. Unlike its modification time, no user can set it.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
