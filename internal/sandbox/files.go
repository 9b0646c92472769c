package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/asuser"
)

// pinAs is pin for a path that the user may have chosen. It follows symbolic links with those
// rights, but not the links in /proc, which lead to the init's own descriptors.
func pinAs(rights syscall.Credential, path string) (fd int, err error) {
	err = asuser.Do(rights, func() (err error) {
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
		return err
	})
	return fd, err
}

// makeRoomFor plans a mirror in which a missing file can be made, unseen by the machine.
func (h *hider) makeRoomFor(path string, p plan) error {
	nearest := path
	fd, err := pinAs(p.Rights, nearest)
	for errors.Is(err, unix.ENOENT) && nearest != filepath.Dir(nearest) {
		nearest = filepath.Dir(nearest)
		fd, err = pinAs(p.Rights, nearest)
	}
	if err != nil {
		return nil // showFile meets it too
	}
	defer unix.Close(fd)
	if nearest == path {
		return nil
	}
	parent, err := os.Readlink(pathOf(fd))
	if err != nil || parent == "/" || !isClosedTo(p.Account, pathOf(fd)) {
		return fmt.Errorf("%q is missing, and cannot be added to %q for the command alone", path, nearest)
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
		if err := h.showFile(path, content, p.Rights); err != nil {
			return fmt.Errorf("showing %q: %w", path, err)
		}
	}
	return nil
}

func (h *hider) showFile(path string, content []byte, rights syscall.Credential) error {
	target, err := h.pinOrMake(path, unix.S_IFREG, rights)
	if errors.Is(err, unix.EACCES) {
		return nil // the command cannot reach it either
	} else if err != nil {
		return err
	}
	defer unix.Close(target)
	file, err := newFileMount(content)
	if err != nil {
		return err
	}
	return errors.Join(attach(file, target), unix.Close(file))
}

// pinOrMake pins a file or folder. If that is missing it makes an empty one, and the folders above
// it, but only in a mirror. The user may choose the path and swap its links meanwhile, so each name
// is made in a pinned folder that is seen to be a mirror's.
func (h *hider) pinOrMake(path string, kind uint32, rights syscall.Credential) (int, error) {
	dir, name := filepath.Dir(path), filepath.Base(path)
	if fd, err := pinAs(rights, path); !errors.Is(err, unix.ENOENT) || dir == path {
		return fd, err
	}
	parent, err := h.pinOrMake(dir, unix.S_IFDIR, rights)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if id, err := identify(parent, ""); err != nil || !h.devices[id.device] {
		return -1, unix.ENOENT // it would be made on the machine
	}
	if kind == unix.S_IFDIR {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, kind, 0)
	}
	if err != nil {
		return -1, err
	}
	return pin(parent, name)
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
