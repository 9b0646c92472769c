//go:build !unix

package config

import (
	"errors"
	"io/fs"
	"os"
)

var errNeedsUnix = errors.New("a guard's files can be trusted and edited only on a Unix system")

func (machine) checkRootOnly(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	return errNeedsUnix
}

func (place) lock() (func(), error) { return nil, errNeedsUnix }

func (place) replace([]byte, fs.FileInfo) error { return errNeedsUnix }
