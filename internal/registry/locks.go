//go:build linux

package registry

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/filelock"
)

// ErrHasDaemon is the error for a guard whose daemon is running.
var ErrHasDaemon = errors.New("its daemon is running")

// openLock opens a file that only root can, or the agent could hold its lock.
func openLock(path string) (*os.File, error) { return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600) }

func (e Entry) claimFile() string { return e.path("daemon.lock") }

// claim makes the caller the guard's one daemon, for as long as any process has the file open.
func (e Entry) claim() (*os.File, error) {
	file, err := openLock(e.claimFile())
	for err == nil {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			if err = nil; e.HasDaemon() { // or else it was another process's HasDaemon that held the lock
				err = ErrHasDaemon
			}
		}
	}
	file.Close()
	return nil, err
}

// HasDaemon reports whether a process has claimed the guard, though it may not answer yet. It needs root.
func (e Entry) HasDaemon() bool {
	file, err := os.Open(e.claimFile())
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Exclusively calls f while no other egressd process claims, attaches or removes this guard. An
// agent can make attaching slow, so other guards do not wait for it.
func (e Entry) Exclusively(f func() error) error { return e.locked(unix.F_OFD_SETLKW, f) }

// unlessBusy is Exclusively, but fails where that would wait.
func (e Entry) unlessBusy(f func() error) error { return e.locked(unix.F_OFD_SETLK, f) }

func (e Entry) locked(command int, f func() error) error {
	lock, err := takeLock("guard "+e.Name, command, unix.F_WRLCK)
	if err != nil {
		return err
	}
	defer lock.Close()
	return f()
}

// amongAllGuards calls f while no guard is added. Nothing that an agent can make slow belongs in f.
func amongAllGuards(f func() error) error {
	lock, err := openSharedLock(root + "/all-guards.lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := filelock.Lock(lock); err != nil {
		return err
	}
	return f()
}

func openSharedLock(path string) (*os.File, error) {
	if err := makePublicFolder(root); err != nil {
		return nil, err
	}
	return openLock(path)
}

// Each named lock is one byte of a file that is never removed.
const locksFile = root + "/guards.lock"

func regionOf(name string, kind int16) *unix.Flock_t {
	sum := sha256.Sum256([]byte(name))
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1}
}

// takeLock takes a lock with that command of fcntl. The lock is held until the file is closed.
func takeLock(name string, command int, kind int16) (*os.File, error) {
	file, err := openSharedLock(locksFile)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(file.Fd(), command, regionOf(name, kind))
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", locksFile, err)
	}
	return file, nil
}

func isLocked(name string) bool {
	file, err := os.Open(locksFile)
	if err != nil {
		return false
	}
	defer file.Close()
	region := regionOf(name, unix.F_WRLCK)
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, region) == nil && region.Type != unix.F_UNLCK
}
