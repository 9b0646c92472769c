package relay

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is what the relay needs of a *net.TCPConn.
type socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// resetSocket closes with a reset, which a peer cannot take for the end of a download.
func resetSocket(conn socket) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// link is a connection to a client or a server, with TLS on it if the host is inspected.
type link struct {
	conn socket
	raw  syscall.RawConn
	tls  *tls.Conn

	server  netip.Addr            // the address that was dialled
	meter   atomic.Pointer[meter] // counts the bytes, if set
	onClose func()                // called when TLS closes the connection, if set

	early   []byte  // read before TLS began, and still to be given to it
	polling bool    // TLS is reading for poll, and must not wait,
	fd      uintptr // on this descriptor
	ended   bool    // TLS has read the end of the TCP stream

	sending      sync.Mutex // guards the rest
	whenWritable func(fd uintptr) bool
	unsent       []byte
	sendErr      error
	sent         int
}

// newLink closes a connection that it cannot use.
func newLink(conn net.Conn) (l *link, err error) {
	l = &link{}
	l.whenWritable = l.trySend
	var isTCP bool
	if l.conn, isTCP = conn.(socket); isTCP {
		l.raw, err = l.conn.SyscallConn()
	} else {
		err = fmt.Errorf("a %T is not a TCP connection", conn)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return l, nil
}

// transfer never sleeps, so the scheduler is not told of it. A send also runs the receiver's side
// of the network stack, which takes long enough for the runtime to start another thread in its place.
func transfer(call, fd uintptr, data []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func (l *link) Write(data []byte) (int, error) {
	if l.tls != nil {
		return l.tls.Write(data)
	}
	return l.send(data)
}

// ReadFrom leaves bulk data to package net, which splices it.
func (l *link) ReadFrom(r io.Reader) (int64, error) {
	if l.tls != nil {
		return io.Copy(l.tls, r)
	}
	n, err := io.Copy(l.conn, r)
	l.meter.Load().add(n, 0)
	return n, err
}

func (l *link) send(data []byte) (int, error) {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.unsent = data
	err := l.raw.Write(l.whenWritable)
	n := len(data) - len(l.unsent)
	l.unsent, l.sent = nil, l.sent+n
	l.meter.Load().add(int64(n), 0)
	return n, cmp.Or(err, l.sendErr)
}

// trySend returns false to wait for room.
func (l *link) trySend(fd uintptr) (done bool) {
	for len(l.unsent) > 0 && l.sendErr == nil {
		switch n, errno := transfer(unix.SYS_SENDTO, fd, l.unsent); errno {
		case 0:
			l.unsent = l.unsent[n:]
		case unix.EAGAIN:
			return false
		default:
			l.sendErr = errno
		}
	}
	return true
}

// errNothingYet is temporary, so crypto/tls keeps its place and can be asked again.
var errNothingYet error = unix.EAGAIN

// poll reads what has arrived, or returns errNothingYet. It runs inside l.raw.Read, which gives fd.
func (l *link) poll(fd uintptr, into []byte) (int, error) {
	if l.tls == nil {
		return l.receive(fd, into)
	}
	l.polling, l.fd = true, fd
	defer func() { l.polling = false }()
	return l.tls.Read(into)
}

func (l *link) receive(fd uintptr, into []byte) (int, error) {
	switch n, errno := transfer(unix.SYS_RECVFROM, fd, into); {
	case errno != 0:
		return 0, errno
	case n == 0:
		l.ended = true
		return 0, io.EOF
	default:
		l.meter.Load().add(0, int64(n))
		return n, nil
	}
}

// queued returns how many bytes wait in a socket.
func queued(fd uintptr) int64 {
	n, _ := unix.IoctlGetInt(int(fd), unix.SIOCINQ)
	return int64(n)
}

// isQuiet reports whether the peer has neither sent anything nor closed.
func (l *link) isQuiet() (quiet bool) {
	_ = l.raw.Read(func(fd uintptr) bool {
		n, err := l.poll(fd, make([]byte, 1))
		quiet = n == 0 && errors.Is(err, errNothingYet)
		return true
	})
	return quiet
}

// closeWrite half-closes. TLS says that its data is complete only if it is.
func (l *link) closeWrite(complete bool) {
	if l.tls != nil && complete {
		_ = l.tls.CloseWrite()
	}
	_ = l.conn.CloseWrite()
}

func (l *link) close() { _ = l.conn.Close() }

func (l *link) size() int { return 1 }

func (l *link) reset() { resetSocket(l.conn) }

// wire is a link as crypto/tls sees it.
type wire struct {
	socket
	link *link
}

func (l *link) wire() net.Conn { return wire{l.conn, l} }

func (w wire) Write(data []byte) (int, error) { return w.link.send(data) }

func (w wire) Read(into []byte) (int, error) {
	switch l := w.link; {
	case len(l.early) > 0:
		n := copy(into, l.early)
		if l.early = l.early[n:]; len(l.early) == 0 {
			l.early = nil
		}
		return n, nil
	case l.polling:
		return l.receive(l.fd, into)
	default:
		n, err := l.conn.Read(into)
		l.meter.Load().add(0, int64(n))
		return n, err
	}
}

// SetWriteDeadline does nothing. crypto/tls would give its closing alert five seconds, and a slow
// reader would then take a whole download for a cut one.
func (wire) SetWriteDeadline(time.Time) error { return nil }

func (w wire) Close() error {
	if w.link.onClose != nil {
		w.link.onClose()
	}
	return w.socket.Close()
}
