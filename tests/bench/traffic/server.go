//go:build linux

package traffic

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The server's ports. The lab's own servers have 80 and 443, and record too much to be fast.
const (
	WebPort      = 8080 // A small page for each request.
	EchoPort     = 8443
	DownloadPort = 8444 // Bytes without end, once the client has spoken.
	UploadPort   = 8445
	DatagramPort = 9000 // An echo over UDP.
)

// Server is the address that the server listens on.
var Server = netip.MustParseAddr("203.0.113.10")

const page = "hello from the benchmark\n"

var (
	keptResponse = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", len(page), page)
	lastResponse = bytes.Replace(keptResponse, []byte("\r\n"), []byte("\r\nConnection: close\r\n"), 1)
)

// Serve answers on every port from one processor, and writes a line to ready once it listens.
func Serve(cpu int, ready io.Writer) error {
	runtime.LockOSThread()
	p, err := newPoller()
	if err := errors.Join(err, pin(cpu)); err != nil {
		return err
	}
	for _, port := range []int32{WebPort, EchoPort, DownloadPort, UploadPort, DatagramPort} {
		if err := listen(p, port); err != nil {
			return fmt.Errorf("port %d: %w", port, err)
		}
	}
	_, _ = fmt.Fprintln(ready, "listening")
	for {
		events, err := p.wait(-1)
		if err != nil {
			return err
		}
		for _, event := range events {
			if s := socket(event.Fd); event.Pad < 0 {
				accept(p, s, -event.Pad)
			} else if err := respond(p, s, event); err != nil && !errors.Is(err, unix.EAGAIN) {
				s.close()
			}
		}
	}
}

// listen numbers a TCP listener with its port negated, and any other socket with its port.
func listen(p *poller, port int32) error {
	kind := unix.SOCK_STREAM
	if port == DatagramPort {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	err = unix.Bind(fd, &unix.SockaddrInet4{Addr: Server.As4(), Port: int(port)})
	if kind == unix.SOCK_STREAM {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1), unix.Listen(fd, 4096))
		port = -port
	}
	return errors.Join(err, p.add(socket(fd), unix.EPOLLIN, port))
}

func accept(p *poller, listener socket, port int32) {
	fd, err := call("accept", unix.SYS_ACCEPT4, listener, nil, 0, unix.SOCK_NONBLOCK)
	if err == nil && p.add(socket(fd), unix.EPOLLIN, port) != nil {
		socket(fd).close()
	}
}

func respond(p *poller, s socket, event unix.EpollEvent) error {
	if event.Pad == DatagramPort {
		echoDatagram(s)
		return nil
	}
	if event.Events&unix.EPOLLOUT != 0 {
		_, err := s.send(buffer)
		return err
	}
	data, err := s.receive()
	if err != nil {
		return err
	}
	switch event.Pad {
	case EchoPort:
		_, err = s.send(data)
	case DownloadPort:
		event.Events = unix.EPOLLOUT
		err = unix.EpollCtl(int(p.socket), unix.EPOLL_CTL_MOD, int(s), &event)
	case WebPort:
		err = servePage(s, data)
	}
	return err
}

// servePage relies on clients that do not pipeline.
func servePage(s socket, request []byte) (err error) {
	if bytes.Contains(request, []byte("Connection: close")) {
		_, _ = s.send(lastResponse)
		return io.EOF
	}
	if bytes.HasSuffix(request, []byte("\r\n\r\n")) {
		_, err = s.send(keptResponse)
	}
	return err
}

func echoDatagram(s socket) {
	var from unix.RawSockaddrInet4
	size := uint32(unix.SizeofSockaddrInet4)
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), 0,
		uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&size)))
	if errno == 0 {
		_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s), uintptr(unsafe.Pointer(&buffer[0])), n, 0,
			uintptr(unsafe.Pointer(&from)), uintptr(size))
	}
}
