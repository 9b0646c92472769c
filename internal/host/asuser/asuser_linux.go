// Package asuser lets root work on files with another user's rights.
package asuser

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Do calls work on a thread that has the user's effective ids and groups, and no capability.
// Goroutines that work starts run as root. The thread still owns root's /proc/self, so open
// paths that the user chose with Opener.
func Do(user syscall.Credential, work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		uid, gid := unix.Geteuid(), unix.Getegid()
		groups, err := unix.Getgroups()
		if err != nil {
			result <- err
			return
		}
		if err = become(user); err == nil {
			err = work()
		}
		// A thread that cannot be restored stays locked, so Go never runs anything else on it.
		if errors.Join(setEffective(unix.SYS_SETRESUID, uid), setEffective(unix.SYS_SETRESGID, gid), unix.Setgroups(groups)) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func become(user syscall.Credential) error {
	groups := make([]int, len(user.Groups))
	for i, group := range user.Groups {
		groups[i] = int(group)
	}
	err := errors.Join(unix.Setgroups(groups), setEffective(unix.SYS_SETRESGID, int(user.Gid)), setEffective(unix.SYS_SETRESUID, int(user.Uid)))
	if err != nil {
		return fmt.Errorf("take the rights of user %d: %w", user.Uid, err)
	}
	return nil
}

// setEffective changes the calling thread alone. The library's functions change every thread.
func setEffective(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 { //nolint:gosec // an id is not negative
		return errno
	}
	return nil
}

var errProc = errors.New("a file in /proc or /dev/fd cannot be opened on another user's behalf; name an ordinary file")

// Opener returns an os.OpenFile with the user's rights. It refuses /proc and the links through
// it, which would lead to root's own descriptors and memory. /dev/stdin is the caller's, and can be read.
func Opener(user syscall.Credential) func(path string, flag int, perm os.FileMode) (*os.File, error) {
	return func(path string, flag int, perm os.FileMode) (*os.File, error) {
		var fd int
		err := Do(user, func() (err error) {
			fd, err = open(path, flag, perm)
			return err
		})
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		return os.NewFile(uintptr(fd), path), nil //nolint:gosec // a descriptor is not negative
	}
}

func open(path string, flag int, perm os.FileMode) (int, error) {
	if path == "/dev/stdin" && flag&unix.O_ACCMODE == unix.O_RDONLY {
		if err := refuseProc(0); err != nil {
			return 0, err
		}
		return unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
	}
	how := unix.OpenHow{Flags: uint64(flag | unix.O_CLOEXEC | unix.O_NOCTTY), Resolve: unix.RESOLVE_NO_MAGICLINKS} //nolint:gosec // flags are bits
	if flag&unix.O_CREAT != 0 {
		how.Mode = uint64(perm.Perm())
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if errors.Is(err, unix.ELOOP) {
		return 0, fmt.Errorf("%w, or %w", err, errProc)
	} else if err != nil {
		return 0, err
	}
	if err = refuseProc(fd); err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// refuseProc is needed whoever opened the file: /proc shows more to a reader who is root.
func refuseProc(fd int) error {
	var system unix.Statfs_t
	err := unix.Fstatfs(fd, &system)
	if err == nil && system.Type == unix.PROC_SUPER_MAGIC {
		return errProc
	}
	return err
}
