//go:build linux

// Package netns opens sockets in a network namespace, and reads its addresses and routes.
package netns

import (
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Namespace is an open network namespace. Holding it keeps the namespace alive.
type Namespace struct {
	// Cookie is its number in BPF programs, and Inode its number in /proc.
	Cookie, Inode uint64

	file *os.File // nil for this process's own
}

func pathOf(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/ns/net" }

// Home returns this process's namespace.
func Home() (*Namespace, error) {
	inode, err := inodeAt("/proc/thread-self/ns/net")
	if err != nil {
		return nil, fmt.Errorf("find the network namespace: %w", err)
	}
	ns := &Namespace{Inode: inode}
	return ns, ns.readCookie()
}

// Of opens a process's namespace.
func Of(pid int) (*Namespace, error) {
	file, err := os.Open(pathOf(pid))
	if err != nil {
		return nil, err
	}
	ns := &Namespace{file: file}
	var info unix.Stat_t
	if err = unix.Fstat(int(file.Fd()), &info); err == nil {
		ns.Inode, err = info.Ino, ns.readCookie()
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

// InodeOf identifies a process's namespace without opening it.
func InodeOf(pid int) (uint64, error) { return inodeAt(pathOf(pid)) }

func inodeAt(path string) (uint64, error) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	return info.Ino, err
}

func (ns *Namespace) readCookie() error {
	return ns.Do(func() error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		ns.Cookie, err = CookieOf(fd)
		return err
	})
}

// CookieOf returns the cookie of a socket's namespace.
func CookieOf(socket int) (uint64, error) {
	return unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
}

// Close lets go of the namespace. A Do that comes later fails with os.ErrClosed.
func (ns *Namespace) Close() {
	if ns.file != nil {
		ns.file.Close()
	}
}

// Do calls f inside the namespace. The sockets that f itself opens stay there.
func (ns *Namespace) Do(f func() error) error {
	if ns.file == nil {
		return f()
	}
	done := make(chan error)
	go func() { done <- ns.visit(f) }()
	return <-done
}

func (ns *Namespace) visit(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	defer func() {
		// A thread that cannot come home stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := ns.enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	return f()
}

// enter keeps the descriptor open for the call, or a Close meanwhile could let another file take its number.
func (ns *Namespace) enter() error {
	raw, err := ns.file.SyscallConn()
	if err != nil {
		return err
	}
	if raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }) != nil {
		return os.ErrClosed
	}
	return err
}
