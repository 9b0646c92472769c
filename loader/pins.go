package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	bpffs   = "/sys/fs/bpf"
	pinRoot = bpffs + "/egressd"

	// mapsFolder carries the schema number, as the kernel compares only the sizes of keys and
	// values. It covers the layout and the meaning of every map.
	mapsFolder = mapsPrefix + "2"
	// olderFolder is that of the schema which Migrate converts.
	olderFolder = mapsPrefix + "1"
	mapsPrefix  = "maps_v"
	linkPrefix  = "link_"
)

// pinDir spells a cgroup's name as one file name. bpffs takes no dots.
func pinDir(name string) (string, error) {
	escaped := strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
	if escaped == "" || len(escaped) > unix.NAME_MAX {
		return "", fmt.Errorf("cannot guard the cgroup %q: its path must have 1 to %d bytes, counting 3 for a dot or slash", name, unix.NAME_MAX)
	}
	return filepath.Join(pinRoot, escaped), nil
}

// CheckName returns why a cgroup of this name cannot have a guard, or nil.
func CheckName(name string) error {
	_, err := pinDir(name)
	return err
}

// Pinned lists the cgroups that have a guard, whole or not.
func Pinned() ([]string, error) {
	entries, err := os.ReadDir(pinRoot)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the guards: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if name, err := url.PathUnescape(entry.Name()); err == nil {
			names = append(names, name)
		}
	}
	return names, nil
}

// hasOnlyOlderSchema reports whether a guard's migration has yet to begin. A newer schema is an error.
func hasOnlyOlderSchema(dir string) (bool, error) {
	entries, _ := os.ReadDir(dir) // a guard that is not there has no schema
	var older, current bool
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == olderFolder:
			older = true
		case name == mapsFolder:
			current = true
		case strings.HasPrefix(name, mapsPrefix):
			return false, fmt.Errorf("%s was pinned by a newer egressd, and stays in force: use that release, or `egressd detach` first", dir)
		}
	}
	return older && !current, nil
}

// pinMaps pins every map in a new folder, and leaves any pin that it has elsewhere.
func (g *Guard) pinMaps(folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return fmt.Errorf("make the guard's folder: %w", err)
	}
	for name, m := range g.maps {
		clone, err := m.Clone() // whose Pin does not move the map's own
		if err == nil {
			err = errors.Join(clone.Pin(filepath.Join(folder, name)), clone.Close())
		}
		if err != nil {
			return fmt.Errorf("pin the BPF map %s: %w", name, err)
		}
	}
	return nil
}

func mountBPFFS() error {
	if isBPFFS() {
		return nil
	}
	if err := unix.Mount("bpf", bpffs, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return fmt.Errorf("mount the BPF file system on %s: %w", bpffs, err)
	}
	return nil
}

func isBPFFS() bool {
	var info unix.Statfs_t
	return unix.Statfs(bpffs, &info) == nil && info.Type == unix.BPF_FS_MAGIC
}

// Remove detaches and unpins a guard of any schema. Its hooks are gone when it returns.
func Remove(name string) error {
	dir, err := pinDir(name)
	if err != nil {
		return err
	}
	if err := unpin(dir); err != nil {
		return err
	}
	return withdraw(dir)
}

func unpin(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotPinned
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), linkPrefix) {
			err = errors.Join(err, detach(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// tryLock takes a lock on a folder of pins without waiting. It is held until the file is closed.
func tryLock(dir string, kind int) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), kind|unix.LOCK_NB); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}
