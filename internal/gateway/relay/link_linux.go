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
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// socket is what the relay needs of a *net.TCPConn.
type socket interface {
	net.Conn
	syscall.Conn
	CloseRead() error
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
	account
	conn socket
	raw  syscall.RawConn
	tls  *tls.Conn
	wire *wire // under tls

	server  netip.Addr            // the address that was dialled
	streams *h2.Conn              // reads the connection, if the server speaks HTTP/2
	meter   atomic.Pointer[meter] // counts the bytes, if set
	ended   bool                  // the end of the TCP stream has been read

	blocked atomic.Bool // a send waits for the peer to read

	trailersCost int // the most memory that the trailers of one message have taken

	sending      sync.Mutex // guards the rest
	whenWritable func(fd uintptr) bool
	unsent       []byte
	sendFlags    uintptr
	sendErr      error
	sent         int
	stalled      int // the memory that is declared while a send waits
}

// newLink closes a connection that it cannot use.
func (r *Relay) newLink(conn net.Conn) (l *link, err error) {
	l = &link{account: account{relay: r}}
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
	l.Hold(linkCost)
	return l, nil
}

// transfer never sleeps, so the scheduler is not told of it. A send also runs the receiver's side
// of the network stack, which takes long enough for the runtime to start another thread in its place.
func transfer(call, fd uintptr, data []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)),
		flags|unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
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
	if l.blocked.Store(false); l.stalled > 0 {
		l.Hold(-l.stalled)
		l.stalled = 0
	}
	n := len(data) - len(l.unsent)
	l.unsent, l.sent = nil, l.sent+n
	l.meter.Load().add(int64(n), 0)
	return n, cmp.Or(err, l.sendErr)
}

// trySend returns false to wait for room.
func (l *link) trySend(fd uintptr) (done bool) {
	for len(l.unsent) > 0 && l.sendErr == nil {
		switch n, errno := transfer(unix.SYS_SENDTO, fd, l.unsent, l.sendFlags); errno {
		case 0:
			l.unsent = l.unsent[n:]
		case unix.EAGAIN:
			if l.blocked.Store(true); l.tls != nil { // a record is a copy of a buffer, and often of a copy
				l.raise(&l.stalled, 2*recordSize)
			}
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
	l.wire.polling, l.wire.fd = true, fd
	n, err := l.Read(into)
	l.wire.polling = false
	return n, err
}

// Read is only for a link with TLS.
func (l *link) Read(into []byte) (int, error) {
	n, err := l.tls.Read(into)
	if n > 0 {
		l.wire.fruitless = 0
	}
	return n, err
}

func (l *link) receive(fd uintptr, into []byte) (int, error) {
	switch n, errno := transfer(unix.SYS_RECVFROM, fd, into, 0); {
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

// isDrained reports whether no byte waits in the socket, in either direction.
func (l *link) isDrained() (drained bool) {
	_ = l.raw.Control(func(fd uintptr) {
		unsent, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		drained = unsent == 0 && queued(fd) == 0
	})
	return drained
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

// isReady reports whether an idle server connection can take a request.
func (l *link) isReady() bool {
	if l.streams == nil {
		return l.isQuiet()
	}
	_, usable := l.streams.State()
	return usable
}

// cork holds back what is sent next until closeWrite, so that one packet carries it and the end.
func (l *link) cork() {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.sendFlags = unix.MSG_MORE
}

// closeWrite half-closes. TLS says that its data is complete only if it is.
func (l *link) closeWrite(complete bool) {
	if l.tls != nil && complete {
		_ = l.tls.CloseWrite()
	}
	_ = l.conn.CloseWrite()
}

func (l *link) Close() error {
	l.settle()
	return l.conn.Close()
}

func (l *link) close() { _ = l.Close() }

// reset leaves the link's memory declared until close.
func (l *link) reset() {
	l.ending.Store(true)
	resetSocket(l.conn)
}
