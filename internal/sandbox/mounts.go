package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const inertMount = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// isolateMounts cuts this mount namespace off from the machine's, one way, and
// takes from it the kernel's file systems that lead out of the sandbox.
func isolateMounts() error {
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("making the sandbox's mounts its own needs / to be a mount point: %w", err)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("proc", "bpf", "cgroup", "cgroup2"))
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if err := disarm(m); err != nil {
			return fmt.Errorf("closing the %s mount on %q: %w", m.FSType, m.Mountpoint, err)
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", inertMount, ""); err != nil {
		return fmt.Errorf("mounting a fresh /proc: %w", err)
	}
	return nil
}

// disarm makes cgroups read-only, since runtimes read their limits there. It
// blanks bpffs, which has the guard's pins, and any second /proc, as in a
// chroot, where PID/root shows the mounts of processes outside.
func disarm(m *mountinfo.Info) error {
	found, _ := identify(unix.AT_FDCWD, m.Mountpoint)
	switch {
	case found.device != unix.Mkdev(uint32(m.Major), uint32(m.Minor)):
		return nil // it is under another mount
	case m.FSType == "cgroup" || m.FSType == "cgroup2":
		return unix.MountSetattr(unix.AT_FDCWD, m.Mountpoint, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	case m.Mountpoint == "/proc" || found.kind != unix.S_IFDIR:
		return nil
	}
	return blank(m.Mountpoint)
}

// blank mounts an empty, read-only folder on dir.
func blank(dir string) error {
	return unix.Mount("egressd", dir, "tmpfs", inertMount|unix.MS_RDONLY, "mode=755")
}

// identity tells one file from another.
type identity struct {
	device, inode uint64
	kind          uint32
}

// identify describes name in dir, or dir itself, and follows no final symlink.
// It asks for no field, and so gets what the kernel has at hand: a dead network
// mount cannot hang it. Of a user's FUSE mount, root learns only the device.
func identify(dir int, name string) (identity, error) {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, 0, &st)
	if err != nil {
		return identity{}, err
	}
	kind := cmp.Or(uint32(st.Mode&unix.S_IFMT), unix.S_IFDIR)
	return identity{device: unix.Mkdev(st.Dev_major, st.Dev_minor), inode: st.Ino, kind: kind}, nil
}

// pin holds on to a file without opening it. The init works in directories
// that the command can change, so it looks a name up once and then uses this.
func pin(dir int, name string) (int, error) {
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// pathOf names a pinned file for calls that take no descriptor.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// bind mounts name in dir, and all mounts below it, on the pinned target.
func bind(dir int, name string, target int) error {
	tree, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return err
	}
	return errors.Join(attach(tree, target), unix.Close(tree))
}

func attach(tree, target int) error {
	return unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// newTmpfs returns the root of a tmpfs that is not mounted anywhere yet.
func newTmpfs() (int, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetString(config, "source", "egressd"), unix.FsconfigCreate(config)); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
}

// pinPath is pin for a path that had no symlink in it when it was found.
func pinPath(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}
