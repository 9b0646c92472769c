//go:build linux

package trust

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"path/filepath"
)

// Reader returns a project's file as it is now, with the rights of the store's user.
type Reader func(path string) ([]byte, error)

// upwards yields the path that a project's file would have in dir, and in each folder above it.
func upwards(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(filepath.Join(dir, FileName)) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
	}
}

// Trusted returns the nearest path, from dir upwards, that has a copy, or "". It looks at no
// project's folder, so neither removing the file nor adding a nearer one displaces a copy.
func (s Store) Trusted(dir string) (string, error) {
	for path := range upwards(dir) {
		if _, err := s.Copy(path); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	return "", nil
}

// Nearest returns the nearest path, from dir upwards, that has a file or a copy, or "".
func (s Store) Nearest(dir string, read Reader) string {
	for path := range upwards(dir) {
		_, fileErr := read(path)
		_, copyErr := s.Copy(path)
		// A folder that is closed to the user says nothing of what it holds.
		if copyErr == nil || !errors.Is(fileErr, fs.ErrNotExist) && !errors.Is(fileErr, fs.ErrPermission) {
			return path
		}
	}
	return ""
}

// Mismatch says in one line how the file at path differs from its copy, or returns "".
func (s Store) Mismatch(path string, read Reader) string {
	kept, copyErr := s.Copy(path)
	current, fileErr := read(path)
	switch isGone := errors.Is(fileErr, fs.ErrNotExist); {
	case copyErr != nil && isGone:
		return ""
	case copyErr != nil:
		return path + " was never trusted, so it is not used: read it, then run `egressd trust`"
	case isGone:
		return path + " is gone, and the copy that you trusted still applies: `egressd trust --forget` drops it"
	case fileErr != nil || !bytes.Equal(kept, current):
		return path + " differs from the copy that you trusted, which still applies: read it, then run `egressd trust`"
	}
	return ""
}
