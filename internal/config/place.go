package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/egressd/egressd/internal/config/foreign"
)

// place is where a file is edited. The folder is held open because root may edit a file among
// the agent's own, and the agent could otherwise swap a folder between the read and the write.
type place struct {
	folder *os.Root
	name   string
	isNew  bool // nothing, not even a link, was at the path
}

// locate follows the links in path, and makes the folder of an absent file.
func locate(path string) (p place, err error) {
	if _, err = os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		p.isNew, err = true, os.MkdirAll(filepath.Dir(path), 0o755) //nolint:gosec // any user may run explain
	} else {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return p, err
	}
	p.name = filepath.Base(path)
	p.folder, err = os.OpenRoot(filepath.Dir(path))
	return p, err
}

// read returns no data and no info for a new file.
func (p place) read() ([]byte, fs.FileInfo, error) {
	file, err := p.folder.OpenFile(p.name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block
	if errors.Is(err, fs.ErrNotExist) && p.isNew {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	} else if !info.Mode().IsRegular() {
		return nil, nil, errors.New("it is not a regular file")
	}
	data, err := foreign.ReadAll(file)
	return data, info, err
}
