//go:build linux

// Package trust keeps the copies of projects' policy files that users have approved.
//
// An agent can edit the egressd.toml in its project, so a guard never goes by that file. It goes
// by the copy that `egressd trust` took, which only root can write.
package trust

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/egressd/egressd/internal/host/asuser"
)

const (
	// FileName is the name of a project's policy file.
	FileName = "egressd.toml"
	root     = "/var/lib/egressd/trust"

	// The copies are root's files, outside any quota, so what one user can store is bounded.
	maxFileSize = 1 << 20
	maxCopies   = 1000
)

// Store holds one user's copies, each under the absolute path of its original.
type Store struct{ uid int }

// Of returns a user's store. That user can read it, and only root can change it.
func Of(uid int) Store { return Store{uid} }

func (s Store) dir() string { return filepath.Join(root, strconv.Itoa(s.uid)) }

func (s Store) copyPath(path string) string {
	return filepath.Join(s.dir(), fmt.Sprintf("%x.toml", sha256.Sum256([]byte(path))))
}

// Copy returns the content that was trusted for path, or fs.ErrNotExist.
func (s Store) Copy(path string) ([]byte, error) { return os.ReadFile(s.copyPath(path)) }

// Update replaces the copy for path with what revise makes of it. revise gets nil if there is no
// copy yet. Updates of one store take turns.
func (s Store) Update(path string, revise func(earlier []byte) ([]byte, error)) error {
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	earlier, err := s.Copy(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.checkRoom()
	}
	if err != nil {
		return err
	}
	content, err := revise(earlier)
	if err != nil {
		return err
	}
	if len(content) > maxFileSize {
		return fmt.Errorf("%s is larger than 1 MiB, which is the limit for a project's list: use wildcards, or name it with --policy", path)
	}
	return renameio.WriteFile(s.copyPath(path), content, 0o644, renameio.WithTempDir(s.dir()), renameio.IgnoreUmask())
}

// Forget drops the copy for path.
func (s Store) Forget(path string) error { return os.Remove(s.copyPath(path)) }

// lock makes the store if need be. Only root can open the lock, or an agent could hold it.
func (s Store) lock() (*os.File, error) {
	err := errors.Join(os.MkdirAll(s.dir(), 0o700), os.Chmod(root, 0o755), os.Chmod(filepath.Dir(root), 0o755))
	if err != nil {
		return nil, err
	}
	_ = asuser.LetRead(s.dir(), s.uid) // without access lists, the store stays root's alone
	lock, err := os.OpenFile(s.dir()+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (s Store) checkRoom() error {
	copies, err := os.ReadDir(s.dir())
	if len(copies) >= maxCopies {
		return fmt.Errorf("you trust %d projects, which is the limit: drop one with `egressd trust --forget FOLDER`", maxCopies)
	}
	return err
}
