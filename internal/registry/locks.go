//go:build linux

package registry

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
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
func (e Entry) Exclusively(f func() error) error { return locked("guard "+e.Name, f) }

// amongAllGuards calls f while no guard is added. Nothing that an agent can make slow belongs in f.
func amongAllGuards(f func() error) error { return locked("all guards", f) }

// locked calls f with the lock of that name. Each lock is one byte of a file that is never removed.
func locked(name string, f func() error) error {
	if err := makePublicFolder(root); err != nil {
		return err
	}
	file, err := openLock(filepath.Join(root, "guards.lock"))
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.Sum256([]byte(name))
	region := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLKW, &region)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return f()
}
