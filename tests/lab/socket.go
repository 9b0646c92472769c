package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A socket belongs for life to the cgroup of the process that made it. So a small
// process in the cgroup makes sockets and hands them over, and a test can then
// drive a guarded connection byte by byte from its own code.

const socketsVariable = "EGRESSD_LAB_SOCKETS"

// Socket is socket(2) as root inside the cgroup. The caller closes the descriptor.
// Events about the socket may name the test's own process.
func (c *Cgroup) Socket(family, kind, protocol int) (int, error) {
	maker := c.sockets
	maker.mu.Lock()
	defer maker.mu.Unlock()
	if maker.conn == nil {
		if err := maker.start(c); err != nil {
			return -1, err
		}
	}
	// Numbers past a byte, such as MPTCP's, need the second byte.
	if _, err := maker.conn.Write([]byte{byte(family), byte(kind), byte(protocol), byte(protocol >> 8)}); err != nil {
		return -1, err
	}
	errno, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	if _, _, _, _, err := maker.conn.ReadMsgUnix(errno, rights); err != nil {
		return -1, err
	}
	if errno[0] != 0 {
		return -1, os.NewSyscallError("socket", syscall.Errno(errno[0]))
	}
	// A second message says that the maker has closed its copy, so that our close is the last.
	if _, err := maker.conn.Read(errno); err != nil {
		return -1, err
	}
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil {
		return -1, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}

// Dialer makes connections, and the lookups for them, from inside the cgroup.
func (c *Cgroup) Dialer() *net.Dialer {
	plain := net.Dialer{Control: c.adopt, Timeout: Patience}
	dialer := plain
	// Go's resolver rereads resolv.conf too seldom for a test that changes it.
	dialer.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return plain.DialContext(ctx, network, At(Resolver, 53))
	}}
	return &dialer
}

// Dial connects from inside the cgroup. The connection fails once [Patience] has passed.
func (c *Cgroup) Dial(network, address string) (net.Conn, error) {
	conn, err := c.Dialer().Dial(network, address)
	return c.lab.bound(conn, err)
}

// DialWith is Dial, with the new socket first given to prepare.
func (c *Cgroup) DialWith(network, address string, prepare func(fd int) error) (net.Conn, error) {
	dialer := c.Dialer()
	dialer.Control = func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error { return errors.Join(c.replace(fd), prepare(fd)) })
	}
	return c.lab.bound(dialer.Dial(network, address))
}

// Listen opens a TCP listener inside the cgroup, until the lab ends.
func (c *Cgroup) Listen(network, address string) net.Listener {
	c.lab.t.Helper()
	listener, err := (&net.ListenConfig{Control: c.adopt}).Listen(context.Background(), network, address)
	c.lab.own(listener, err)
	return listener
}

// ListenPacket opens a UDP socket inside the cgroup, until the lab ends.
func (c *Cgroup) ListenPacket(network, address string) net.PacketConn {
	c.lab.t.Helper()
	conn, err := (&net.ListenConfig{Control: c.adopt}).ListenPacket(context.Background(), network, address)
	c.lab.own(conn, err)
	return conn
}

// own closes what was just opened when the lab ends.
func (l *Lab) own(opened io.Closer, err error) {
	l.t.Helper()
	l.must(err)
	l.t.Cleanup(func() { opened.Close() })
}

// adopt swaps the socket that package net has just made for a like one from the cgroup.
func (c *Cgroup) adopt(_, _ string, raw syscall.RawConn) error {
	return control(raw, c.replace)
}

func control(raw syscall.RawConn, f func(fd int) error) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(controlErr, err)
}

func (c *Cgroup) replace(fd int) error {
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	inner, err := c.Socket(family, kind, 0)
	if err != nil {
		return err
	}
	defer unix.Close(inner)
	for _, option := range [][2]int{{unix.SOL_SOCKET, unix.SO_REUSEADDR}, {unix.SOL_IPV6, unix.IPV6_V6ONLY}} {
		if value, unsupported := unix.GetsockoptInt(fd, option[0], option[1]); unsupported == nil {
			err = errors.Join(err, unix.SetsockoptInt(inner, option[0], option[1], value))
		}
	}
	return errors.Join(err, unix.SetNonblock(inner, true), unix.Dup3(inner, fd, unix.O_CLOEXEC))
}

type socketMaker struct {
	mu   sync.Mutex
	conn *net.UnixConn
}

func (m *socketMaker) start(c *Cgroup) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
	defer near.Close()
	defer far.Close()
	cmd := c.With(socketsVariable + "=1").Command("/proc/self/exe")
	cmd.Stdin, cmd.SysProcAttr.Credential = far, nil
	c.lab.Start(cmd)
	conn, err := net.FileConn(near)
	c.lab.own(conn, err)
	m.conn, _ = conn.(*net.UnixConn)
	return nil
}

// serveSockets is the far end, on standard input.
func serveSockets() error {
	for request := make([]byte, 4); ; {
		if _, err := io.ReadFull(os.Stdin, request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := sendSocket(int(request[0]), int(request[1]), int(request[2])|int(request[3])<<8); err != nil {
			return err
		}
	}
}

func sendSocket(family, kind, protocol int) error {
	fd, err := unix.Socket(family, kind, protocol)
	if errno, failed := errors.AsType[syscall.Errno](err); failed {
		return unix.Sendmsg(0, []byte{byte(errno)}, nil, nil, 0)
	}
	err = unix.Sendmsg(0, []byte{0}, unix.UnixRights(fd), nil, 0)
	return errors.Join(err, unix.Close(fd), unix.Sendmsg(0, []byte{0}, nil, nil, 0))
}
