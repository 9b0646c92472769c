package config

import (
	"crypto/sha256"
	"errors"
	"io/fs"

	"github.com/egressd/egressd/internal/config/foreign"
)

// version identifies the content that a file had when it was read.
type version struct {
	Copy
	sum [sha256.Size]byte // zero for an absent file
}

// readVersion returns a file's content with its version, which is valid for an absent file too.
func readVersion(file Copy) ([]byte, version, error) {
	v := version{Copy: file}
	data, err := file.Read()
	if err == nil {
		v.sum = sha256.Sum256(data)
	}
	return data, v, err
}

// Stale returns the files, the managed one included, that no longer hold what was read: they
// have changed, appeared, gone or become unreadable. It reads each again, so call it with no lock held.
func (l Loaded) Stale() []string {
	var paths []string
	for _, then := range l.versions {
		if foreign.IsStream(then.Name) {
			continue
		}
		_, now, err := readVersion(then.Copy)
		if now.sum != then.sum || err != nil && !errors.Is(err, fs.ErrNotExist) {
			paths = append(paths, then.Name)
		}
	}
	return paths
}
