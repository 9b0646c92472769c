//go:build unix

package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// lockPatience is far longer than an edit of the largest file takes.
const lockPatience = 30 * time.Second

// lock keeps other editors away until unlock is called. The lock is on a private
// file beside it: anyone who can read the policy, or its folder, could hold a lock on those.
func (p place) lock() (unlock func(), err error) {
	name := "." + p.name + ".lock"
	for start := time.Now(); time.Since(start) < lockPatience; time.Sleep(time.Millisecond) {
		file, err := p.folder.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) //nolint:gosec // a descriptor fits
		if err == nil && p.holds(file, name) {
			return func() { _, _ = p.folder.Remove(name), file.Close() }, nil
		}
		if _ = file.Close(); err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock %s: %w", name, err)
		}
	}
	return nil, fmt.Errorf("another editor has held %s for %s; end it and try again", name, lockPatience)
}

// holds is false once the lock's last holder has removed the file.
func (p place) holds(file *os.File, name string) bool {
	held, heldErr := file.Stat()
	named, namedErr := p.folder.Lstat(name)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// replace puts data there in one step, with the mode and owner of old, which may be nil.
func (p place) replace(data []byte, old fs.FileInfo) error {
	mode := fs.FileMode(0o644)
	if old != nil {
		mode = old.Mode().Perm()
	}
	pending, err := renameio.NewPendingFile(p.name, renameio.WithRoot(p.folder), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if old != nil {
		uid, gid := owner(old)
		if err := pending.Chown(int(uid), int(gid)); err != nil {
			return err
		}
	}
	if _, err := pending.Write(data); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
