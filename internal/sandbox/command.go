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
// process group. The limits go on one thread, which forks: that spares executing
// egressd a third time, and leaves the init's other threads able to mount.
func startCommand(p plan, tty terminal) (pid, status int, err error) {
	attributes := &syscall.ProcAttr{
		Env:   p.Env,
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: p.Foreground, Ctty: int(tty)},
	}
	start := func(path string, args []string) (err error) {
		pid, err = syscall.ForkExec(path, args, attributes)
		return err
	}
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if err = confineThread(p); err == nil {
			status, err = execute(p.Args, p.Env, start)
		}
		if err = errors.Join(err, retireThread()); err != nil && status == 0 {
			status = statusFailed
		}
		close(done)
		select {} // its end would be the death of a parent to PR_SET_PDEATHSIG
	}()
	<-done
	return pid, status, err
}

func confineThread(p plan) error {
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("closing inherited descriptors: %w", err)
	}
	entered := reenter(p.Dir)
	if err := emptyBoundingSet(); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	if err := becomeUser(p.Account); err != nil {
		return fmt.Errorf("becoming user %q: %w", p.Account.Name, err)
	}
	if !entered {
		if err := unix.Chdir(p.Dir); err != nil {
			return fmt.Errorf("user %q cannot enter %q in the sandbox: change to another directory: %w", p.Account.Name, p.Dir, err)
		}
	}
	if p.Hiding != nil && p.Hiding.Abstract {
		if err := scopeAbstractSockets(); err != nil {
			return fmt.Errorf("shutting abstract sockets with Landlock: %w", err)
		}
	}
	if err := installFilter(); err != nil {
		return fmt.Errorf("installing the seccomp filter: %w", err)
	}
	return nil
}

// reenter reaches the working directory again through the sandbox's mounts,
// since ".." from the inherited one leads beneath them. It has root's access,
// so it follows no symlink, and goes only to the directory that the caller was in.
func reenter(dir string) bool {
	fd, err := pinPath(dir)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	inherited, err := identify(unix.AT_FDCWD, "")
	found, _ := identify(fd, "")
	return err == nil && found == inherited && unix.Fchdir(fd) == nil
}

// emptyBoundingSet leaves no capability for an executed program to gain, as root
// or from its file. no_new_privs would not do: it allows what the thread keeps.
func emptyBoundingSet() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			return nil // past the last that this kernel has
		}
		if err != nil {
			return err
		}
	}
}

// becomeUser changes this thread alone. It keeps its permitted capabilities,
// out of effect: they stop the user from tracing it, and end at execve.
func becomeUser(who account) error {
	groups := make([]int, len(who.Groups))
	for i, gid := range who.Groups {
		groups[i] = int(gid)
	}
	return errors.Join(
		unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0),
		unix.Setgroups(groups),
		setThreadID(unix.SYS_SETRESGID, who.GID),
		setThreadID(unix.SYS_SETRESUID, who.UID),
		setEffective(false),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}

// retireThread makes the thread root's again, or through it the command could
// signal the init and lower its limits.
func retireThread() error {
	return errors.Join(setEffective(true), setThreadID(unix.SYS_SETRESUID, 0))
}

// setThreadID makes the bare call, since Go's wrappers change every thread.
func setThreadID(call uintptr, id uint32) error {
	if _, _, errno := unix.RawSyscall(call, uintptr(id), uintptr(id), uintptr(id)); errno != 0 {
		return errno
	}
	return nil
}

// setEffective puts the permitted capabilities in or out of effect. It empties
// the inheritable set, and with that the ambient one.
func setEffective(on bool) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for i, set := range sets {
		sets[i] = unix.CapUserData{Permitted: set.Permitted}
		if on {
			sets[i].Effective = set.Permitted
		}
	}
	return unix.Capset(&header, &sets[0])
}
