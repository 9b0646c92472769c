package relay

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"syscall"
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

// attach makes conn the stream's source.
func (s *stream) attach(conn net.Conn, owner *session) (err error) {
	var isTCP bool
	if s.from, isTCP = conn.(socket); !isTCP {
		return fmt.Errorf("a %T is not a TCP connection", conn)
	}
	s.owner, s.whenReadable = owner, s.tryRead
	s.raw, err = s.from.SyscallConn()
	return err
}

// transfer never sleeps, so the scheduler is not told of it. A send also runs the receiver's side
// of the network stack, which takes long enough for the runtime to start another thread in its place.
func transfer(call, fd uintptr, data []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

// sender writes to a socket with transfer, for one goroutine.
type sender struct {
	conn         socket
	raw          syscall.RawConn
	whenWritable func(fd uintptr) bool

	unsent []byte
	err    error
}

// newSender writes to the socket that s reads.
func newSender(s *stream) *sender {
	w := &sender{conn: s.from, raw: s.raw}
	w.whenWritable = w.tryWrite
	return w
}

func (w *sender) Write(data []byte) (int, error) {
	w.unsent = data
	err := w.raw.Write(w.whenWritable)
	sent := len(data) - len(w.unsent)
	w.unsent = nil
	return sent, cmp.Or(err, w.err)
}

// tryWrite returns false to wait for room.
func (w *sender) tryWrite(fd uintptr) (done bool) {
	for len(w.unsent) > 0 && w.err == nil {
		switch n, errno := transfer(unix.SYS_SENDTO, fd, w.unsent); errno {
		case 0:
			w.unsent = w.unsent[n:]
		case unix.EAGAIN:
			return false
		default:
			w.err = errno
		}
	}
	return true
}

// ReadFrom leaves bulk data to package net, which splices it.
func (w *sender) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.conn, r) }

// receive waits for the source. It adds to the buffer, or sets s.queued, or sets s.err.
func (s *stream) receive() {
	if err := s.raw.Read(s.whenReadable); err != nil {
		s.err = err
	}
	s.owner.lastHeard.Store(s.owner.relay.arrivals.Load())
}

// tryRead returns false to wait for more. It gives an empty buffer back first, so that a silent
// connection holds none.
func (s *stream) tryRead(fd uintptr) (done bool) {
	if s.mayQueue {
		if queued, err := unix.IoctlGetInt(int(fd), unix.SIOCINQ); err == nil && queued >= bufferSize {
			s.queued = int64(queued)
			return true
		}
	}
	if s.buf == nil {
		s.buf = smallBuffers.Get().(*[bufferSize]byte)[:]
	}
	switch n, errno := transfer(unix.SYS_RECVFROM, fd, s.buf[s.end:]); {
	case errno == unix.EAGAIN:
		if s.end == 0 {
			s.releaseBuffer()
		}
		return false
	case errno != 0:
		s.err = errno
	case n == 0:
		s.err = io.EOF
	default:
		s.end += n
	}
	return true
}
