package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// store is a folder of history files. It keeps none open, so it follows rotation by other
// writers and recovers from the folder's removal. Writers never wait for each other: one of
// them may be a `run` that was stopped with Ctrl-Z.
type store struct {
	dir     string
	maxSize int64
}

// append writes whole lines in one call, which O_APPEND keeps apart from other writers' lines.
// It returns how many bytes of text reached the file.
func (s store) append(text []byte) (int, error) {
	if err := s.makeRoom(); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(fileName(s.dir, 0), os.O_RDWR|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	opening, err := s.opening(file)
	if err != nil {
		return 0, err
	}
	written, err := file.Write(append([]byte(opening), text...))
	return max(written-len(opening), 0), err
}

// opening returns what must come before new lines: a new file's header, or the end of a torn line.
func (s store) opening(file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() == 0 {
		shareLikeParent(file.Name(), 0o640)
		return fmt.Sprintf("%s%d}\n", headerPrefix, format), nil
	}
	var last [1]byte
	if _, err := file.ReadAt(last[:], info.Size()-1); err != nil || last[0] == '\n' {
		return "", err
	}
	return "\n", nil
}

func (s store) size() int64 {
	info, err := os.Stat(fileName(s.dir, 0))
	if err != nil {
		return 0
	}
	return info.Size()
}

// makeRoom puts up with a failed rotation, most often another writer's turn at it, until the
// file is twice its size.
func (s store) makeRoom() error {
	switch size := s.size(); {
	case size == 0:
		return s.makeDir()
	case size >= s.maxSize:
		if err := s.rotate(); err != nil && size >= 2*s.maxSize {
			return fmt.Errorf("rotating %s: %w", fileName(s.dir, 0), err)
		}
	}
	return nil
}

func (s store) rotate() error {
	// Readers cannot open the lock, so they cannot hold it.
	lock, err := os.OpenFile(filepath.Join(s.dir, "lock"), os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	if s.size() < s.maxSize {
		return nil // another writer was first
	}
	for generation := generations - 1; generation > 0; generation-- {
		err := os.Rename(fileName(s.dir, generation-1), fileName(s.dir, generation))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s store) makeDir() error {
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o755); err != nil {
		return err
	}
	err := os.Mkdir(s.dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err == nil {
		shareLikeParent(s.dir, 0o750)
	}
	return err
}

// shareLikeParent opens a new file or folder to the group of the folder that holds it, whatever
// the umask. If that fails it stays private, which is no reason to stop recording.
func shareLikeParent(path string, mode fs.FileMode) {
	var parent syscall.Stat_t
	if syscall.Stat(filepath.Dir(path), &parent) == nil && os.Lchown(path, -1, int(parent.Gid)) == nil {
		_ = os.Chmod(path, mode)
	}
}
