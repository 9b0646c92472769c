package relay

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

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
	// The socket never blocks, so no signal can interrupt this.
	n, err := unix.Read(int(fd), s.buf[s.end:])
	switch {
	case errors.Is(err, unix.EAGAIN):
		if s.end == 0 {
			s.releaseBuffer()
		}
		return false
	case err != nil:
		s.err = err
	case n == 0:
		s.err = io.EOF
	default:
		s.end += n
	}
	return true
}
