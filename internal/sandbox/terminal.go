package sandbox

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// terminal is a descriptor of the controlling terminal, or -1 if there is none.
type terminal int

func openTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return terminal(fd)
}

// foreground returns the process group that has the terminal, or 0.
func (t terminal) foreground() int {
	group, _ := unix.IoctlGetUint32(int(t), unix.TIOCGPGRP)
	return int(group)
}

// ours reports whether this process is in the foreground.
func (t terminal) ours() bool {
	group := t.foreground()
	return group != 0 && group == unix.Getpgrp()
}

// give puts a process group in the foreground. From the background that is
// allowed only with SIGTTOU blocked.
func (t terminal) give(group int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

// The handlers SIG_DFL and SIG_IGN.
const defaultAction, ignoreAction = 0, 1

// suffer has sig act on this process as if it had no handler. After a stop it
// returns when the process is continued.
func suffer(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer setAction(sig, defaultAction)()
	// Sent to this thread, it acts before the call returns.
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
}

// signalNeighbours sends sig to the rest of this process group.
func signalNeighbours(sig syscall.Signal) {
	defer setAction(sig, ignoreAction)()
	_ = unix.Kill(0, sig)
}

// setAction goes round os/signal, which never restores the default for a stop
// signal that it has once handled.
func setAction(sig syscall.Signal, handler uint64) (restore func()) {
	type action [4]uint64 // struct sigaction, which starts with the handler
	swap := func(next action) (before action) {
		const maskSize = 8
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&before)), maskSize, 0, 0)
		return before
	}
	before := swap(action{handler})
	return func() { swap(before) }
}
