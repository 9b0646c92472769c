// Command syscalls tries system calls that lead round a guard, and prints how
// each ended. None of them sends anything. It needs a controlling terminal.
package main

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	for _, family := range []struct {
		name   string
		number uintptr
	}{{"inet", unix.AF_INET}, {"vsock", unix.AF_VSOCK}} {
		_, _, errno := unix.Syscall(unix.SYS_SOCKET, family.number, unix.SOCK_STREAM, 0)
		report(family.name, errno)
	}
	// On 32-bit x86, Go's wrapper goes through socketcall.
	_, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	report("wrapped-vsock", err)

	var parameters [120]byte // struct io_uring_params
	_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
	report("io_uring", errno)
	_, _, errno = unix.Syscall(unix.SYS_CLONE3, 0, 0, 0)
	report("clone3", errno)
	// There is no such type of key, so no helper runs.
	_, err = unix.RequestKey("no-such-type", "name", "callout", 0)
	report("request_key", err)
	report("tiocsti", unix.IoctlSetPointerInt(int(os.Stdin.Fd()), unix.TIOCSTI, '#'))
}

func report(name string, err error) {
	result := "ok"
	if errno, _ := err.(syscall.Errno); errno != 0 { //nolint:errorlint // never wrapped
		result = unix.ErrnoName(errno)
	}
	fmt.Printf("%s=%s\n", name, result)
}
