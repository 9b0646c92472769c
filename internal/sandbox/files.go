package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// makeRoomFor plans a mirror in which a missing file can be made, unseen by the machine.
func (h *hider) makeRoomFor(path string, who account) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	parent := existingParent(path)
	if !isClosedTo(who, parent) {
		return fmt.Errorf("%q is missing, and cannot be added to %q for the command alone", path, parent)
	}
	h.mirrored[parent] = true
	return nil
}

// furnish shows the plan's files, and empties its folders.
func (h *hider) furnish(p plan) error {
	defer unix.Umask(unix.Umask(0o022)) // the caller's might keep the command out
	for _, dir := range p.Emptied {
		if err := blank(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("emptying %q: %w", dir, err)
		}
	}
	for path, content := range p.Files {
		if err := h.showFile(path, content); err != nil {
			return fmt.Errorf("showing %q: %w", path, err)
		}
	}
	return nil
}

func (h *hider) showFile(path string, content []byte) error {
	if _, err := os.Stat(path); err != nil {
		if err := h.makeInMirror(path, unix.S_IFREG); err != nil {
			return err
		}
	}
	target, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	file, err := newFileMount(content)
	if err != nil {
		return err
	}
	return errors.Join(attach(file, target), unix.Close(file))
}

// makeInMirror makes an empty file or folder, and the folders above it. The user may choose the path
// and swap its links meanwhile, so each name is made in a pinned folder that is seen to be a mirror's.
func (h *hider) makeInMirror(path string, kind uint32) error {
	dir, name := filepath.Dir(path), filepath.Base(path)
	if _, err := os.Stat(dir); errors.Is(err, unix.ENOENT) && dir != path {
		if err := h.makeInMirror(dir, unix.S_IFDIR); err != nil {
			return err
		}
	}
	parent, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if id, err := identify(parent, ""); err != nil || !h.devices[id.device] {
		return unix.ENOENT // it would be made on the machine
	}
	if kind == unix.S_IFDIR {
		return unix.Mkdirat(parent, name, 0o755)
	}
	return unix.Mknodat(parent, name, kind, 0)
}

// newFileMount returns a read-only mount of one file, not yet attached. Older kernels can bind
// only from a file system that is mounted, so the file's own lies on /proc for a moment.
func newFileMount(content []byte) (int, error) {
	if err := unix.Mount("egressd", "/proc", "tmpfs", inertMount, ""); err != nil {
		return -1, err
	}
	defer func() { _ = unix.Unmount("/proc", unix.MNT_DETACH) }()
	if err := os.WriteFile("/proc/file", content, 0o644); err != nil { //nolint:gosec // it is for the command to read
		return -1, err
	}
	file, err := unix.OpenTree(unix.AT_FDCWD, "/proc/file", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, err
	}
	return file, unix.MountSetattr(file, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}
