//go:build linux

package traffic

import (
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket makes raw system calls, which keep Go's scheduler out of the timings.
type socket uintptr

const noSocket = ^socket(0)

// buffer takes all that is read, and gives the bytes of bulk transfers.
var buffer = make([]byte, 1<<20)

func pin(cpu int) error {
	var set unix.CPUSet
	set.Set(cpu)
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &set))
}

// call makes a system call whose arguments are a descriptor, a pointer and one or two numbers.
func call(name string, trap uintptr, s socket, data unsafe.Pointer, size, extra int) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(trap, uintptr(s), uintptr(data), uintptr(size), uintptr(extra), 0, 0)
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, os.NewSyscallError(name, errno)
		}
	}
}

// dial returns its socket even with an error.
func dial(kind int, to netip.AddrPort) (socket, error) {
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, unix.AF_INET, uintptr(kind), 0)
	if errno != 0 {
		return noSocket, os.NewSyscallError("socket", errno)
	}
	address := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr().As4()}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&address.Port))[:], to.Port())
	_, err := call("connect", unix.SYS_CONNECT, socket(fd), unsafe.Pointer(&address), unix.SizeofSockaddrInet4, 0)
	return socket(fd), err
}

func (s socket) send(data []byte) (int, error) {
	return call("send", unix.SYS_SENDTO, s, unsafe.Pointer(&data[0]), len(data), unix.MSG_NOSIGNAL)
}

// receive returns a part of buffer, which is never empty without an error.
func (s socket) receive() ([]byte, error) {
	n, err := call("receive", unix.SYS_RECVFROM, s, unsafe.Pointer(&buffer[0]), len(buffer), 0)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return buffer[:n], err
}

// ask sends data and returns the first that comes back.
func (s socket) ask(data []byte) ([]byte, error) {
	if _, err := s.send(data); err != nil {
		return nil, err
	}
	return s.receive()
}

// echo sends data and waits for as much to come back.
func (s socket) echo(data []byte) error {
	reply, err := s.ask(data)
	for left := len(data) - len(reply); left > 0 && err == nil; left -= len(reply) {
		reply, err = s.receive()
	}
	return err
}

func (s socket) close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(s), 0, 0) }

// poller is an epoll instance. Each socket in it has a number of the caller's, which comes back as Pad.
type poller struct {
	socket
	events [128]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(0)
	return &poller{socket: socket(fd)}, os.NewSyscallError("epoll_create", err)
}

func (p *poller) add(s socket, events uint32, number int32) error {
	event := unix.EpollEvent{Events: events, Fd: int32(s), Pad: number}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(p.socket), unix.EPOLL_CTL_ADD, int(s), &event))
}

func (p *poller) wait(milliseconds int) ([]unix.EpollEvent, error) {
	n, err := call("epoll_wait", unix.SYS_EPOLL_PWAIT, p.socket, unsafe.Pointer(&p.events[0]), len(p.events), milliseconds)
	return p.events[:n], err
}
