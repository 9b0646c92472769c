package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sign-in that was made while none of the user's agents ran is the user's own, and needs no approval.
// Two files beside the approvals tell when that was. Each run holds a shared lock on one. The other,
// the idle mark, is made by the last run to end, if that leaves no sign-in waiting, and is removed by
// the next to start. A run that is killed therefore leaves no mark.
const lockSuffix, markSuffix = ".lock", ".idle"

// idleMark is what the last run to end has vouched for. The zero value vouches for nothing.
type idleMark struct {
	since time.Time
	// checked holds the digest of each path at which the run saw no sign-in waiting.
	checked []string
}

// covers reports whether no agent can have written a sign-in. That its file has changed since the mark
// is not enough: a client that saves the file, or a chmod, would renew what an agent had left in it.
func (m idleMark) covers(s SignIn) bool {
	return !m.since.IsZero() && s.written.After(m.since) && (slices.Contains(m.checked, digest(s.file)) || s.folderMade.After(m.since))
}

// Begin reviews the sign-ins before an agent starts. The caller calls end when the agent has ended.
// find is FindSignIns. onlyRuns reports whether the machine has no guard whose agents come and go
// unseen, as a service's do.
func (a Approvals) Begin(find func() (SignIns, []string), onlyRuns func() bool) (_ Review, end func(), _ error) {
	var lock *os.File
	err := a.makeFolder()
	if err == nil {
		lock, err = os.OpenFile(a.Path+lockSuffix, os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		found, _ := find()
		return review(found, nil), func() {}, fmt.Errorf("record the run: %w", err)
	}
	isAlone := func() bool { return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
	share := func() error { return unix.Flock(int(lock.Fd()), unix.LOCK_SH) }
	end = sync.OnceFunc(func() {
		defer lock.Close()
		if isAlone() {
			a.writeMark(find())
			if !onlyRuns() { // asked last, as a guard that is attached later removes the mark itself
				_ = a.removeMark()
			}
		}
	})
	var mark idleMark
	if !isAlone() {
		err = share() // which waits for what a run that is starting may approve
	} else if onlyRuns() {
		mark = a.readMark()
	}
	found, _ := find()
	r, reviewErr := a.reviewSince(mark, found)
	return r, end, errors.Join(err, reviewErr, share(), a.removeMark())
}

// writeMark makes none if a sign-in is waiting, or on any error. New sign-ins then wait for approval.
func (a Approvals) writeMark(found SignIns, checked []string) {
	if r, err := a.reviewSince(idleMark{}, found); err != nil || r.Waiting != nil {
		return
	}
	var lines strings.Builder
	for _, path := range checked {
		fmt.Fprintln(&lines, digest(path))
	}
	_ = os.WriteFile(a.Path+markSuffix, []byte(lines.String()), 0o600)
}

func (a Approvals) readMark() idleMark {
	info, err := os.Stat(a.Path + markSuffix)
	if err != nil {
		return idleMark{}
	}
	lines, _ := os.ReadFile(a.Path + markSuffix)
	return idleMark{changeTime(info), strings.Fields(string(lines))}
}

func (a Approvals) removeMark() error {
	if err := os.Remove(a.Path + markSuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// EndIdleTimes removes the idle mark of each user whose approvals are in folder. It is for a guard
// that is no run: that may be gone when the next run starts, while what its agents wrote is not.
func EndIdleTimes(folder string) error {
	marks, err := filepath.Glob(filepath.Join(folder, "*"+markSuffix))
	for _, mark := range marks {
		err = errors.Join(err, Approvals{strings.TrimSuffix(mark, markSuffix)}.removeMark())
	}
	return err
}

// changeTime is when a file was last written or renamed. Unlike its modification time, no user can set it.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// birthTime is when a file or folder was made, or zero if its file system does not say.
func birthTime(file *os.File) time.Time {
	var info unix.Statx_t
	if unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &info) != nil || info.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(info.Btime.Sec, int64(info.Btime.Nsec))
}
