package sandbox

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// startCommand starts the command, with no privileges, as the leader of a new
// process group. The limits go on a thread that forks and then ends, which
// spares executing egressd a third time and leaves the init able to mount.
func startCommand(p plan, tty terminal) (pid, status int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err = confineThread(p); err != nil {
			status = statusFailed
			return
		}
		attributes := &syscall.ProcAttr{
			Env:   p.Env,
			Files: []uintptr{0, 1, 2},
			Sys: &syscall.SysProcAttr{
				Credential: &syscall.Credential{Uid: p.Account.UID, Gid: p.Account.GID, Groups: p.Account.Groups},
				Setpgid:    true,
				Foreground: p.Foreground,
				Ctty:       int(tty),
			},
		}
		status, err = execute(p.Args, p.Env, func(path string, args []string) (err error) {
			pid, err = syscall.ForkExec(path, args, attributes)
			return err
		})
	}()
	<-done
	return pid, status, err
}

func confineThread(p plan) error {
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("closing inherited descriptors: %w", err)
	}
	entered := reenter(p.Dir)
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	if err := accessFilesAs(p.Account); err != nil {
		return fmt.Errorf("becoming user %q: %w", p.Account.Name, err)
	}
	if !entered {
		if err := unix.Chdir(p.Dir); err != nil {
			return fmt.Errorf("user %q cannot enter %q in the sandbox: change to another directory: %w", p.Account.Name, p.Dir, err)
		}
	}
	if err := installFilter(); err != nil {
		return fmt.Errorf("installing the seccomp filter: %w", err)
	}
	return nil
}

// reenter reaches the working directory again through the sandbox's mounts,
// since ".." from the inherited one leads beneath them. It has root's access,
// so it goes nowhere but to the very directory that the caller was in.
func reenter(dir string) bool {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	inherited, err := identify(unix.AT_FDCWD, "")
	found, _ := identify(fd, "")
	return err == nil && found == inherited && unix.Fchdir(fd) == nil
}

// dropCapabilities leaves the thread its own, which it needs to change user,
// but nothing for a program that it executes to inherit or gain, even as root.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // past the last that this kernel has
		}
		if err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // this empties the ambient set too
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}

// accessFilesAs gives this thread alone the account's access to files. Its
// other ids stay root's, so that the user can neither trace nor signal it.
func accessFilesAs(who account) error {
	groups := make([]int, len(who.Groups))
	for i, gid := range who.Groups {
		groups[i] = int(gid)
	}
	if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(who.GID)), unix.Setfsuid(int(who.UID))); err != nil {
		return err
	}
	// setfsuid reports no failure, but each call returns the id in force.
	if uid, _ := unix.SetfsuidRetUid(-1); uid != int(who.UID) {
		return unix.EPERM
	}
	return nil
}
