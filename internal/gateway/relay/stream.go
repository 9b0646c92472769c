package relay

import (
	"bytes"
	"errors"
	"io"
	"math"
	"sync"
	"syscall"
)

const (
	bufferSize = 8 << 10
	// maxHead is the limit on a request line with its header fields.
	maxHead = 64 << 10
	// untilClose is the length of what only the end of the connection ends.
	untilClose = math.MaxInt64
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([maxHead]byte) }}

	errUndeliverable = errors.New("the receiver has gone")
)

// stream is one direction of a connection. No byte leaves it until it has been passed, and
// passed bytes leave before it waits for more.
type stream struct {
	from         socket
	to           io.Writer
	owner        *session
	raw          syscall.RawConn
	whenReadable func(fd uintptr) bool

	buf            []byte
	sent, pos, end int   // buf[sent:pos] is passed, and buf[pos:end] is unread
	err            error // what ended the source

	mayQueue bool  // receive may leave bulk data in the socket,
	queued   int64 // and then says how much there is
}

// unread is valid until the stream next waits.
func (s *stream) unread() []byte { return s.buf[s.pos:s.end] }

func (s *stream) pass(n int) { s.pos += n }

// skip drops n unread bytes. All that was passed must have been flushed.
func (s *stream) skip(n int) {
	s.pos += n
	s.sent = s.pos
}

func (s *stream) flush() error {
	if s.sent == s.pos {
		return nil
	}
	passed := s.buf[s.sent:s.pos]
	s.sent = s.pos
	return s.write(passed)
}

func (s *stream) write(data []byte) error {
	if _, err := s.to.Write(data); err != nil {
		return errUndeliverable
	}
	return nil
}

// fill waits for more to read. Callers keep what is unread below maxHead.
func (s *stream) fill() error {
	if err := s.flush(); err != nil {
		return err
	}
	if s.err == nil {
		s.makeRoom()
		s.receive()
	}
	return s.err
}

func (s *stream) makeRoom() {
	unread := s.unread()
	switch {
	case len(unread) == 0 && len(s.buf) == maxHead:
		s.releaseBuffer()
	case len(unread) == bufferSize && len(s.buf) == bufferSize:
		s.owner.relay.holdLarge(s, s.owner)
		large := largeBuffers.Get().(*[maxHead]byte)[:]
		copy(large, unread)
		s.releaseBuffer()
		s.buf = large
	case s.pos > 0:
		copy(s.buf, unread)
	}
	s.sent, s.pos, s.end = 0, 0, len(unread)
}

func (s *stream) releaseBuffer() {
	switch len(s.buf) {
	case bufferSize:
		smallBuffers.Put((*[bufferSize]byte)(s.buf))
	case maxHead:
		largeBuffers.Put((*[maxHead]byte)(s.buf))
		s.owner.relay.dropLarge(s)
	}
	s.buf, s.sent, s.pos, s.end = nil, 0, 0, 0
}

// peek waits until n bytes are unread, and returns them.
func (s *stream) peek(n int) ([]byte, error) {
	for len(s.unread()) < n {
		if err := s.fill(); err != nil {
			return nil, err
		}
	}
	return s.unread()[:n], nil
}

// line waits for the line that starts at offset in what is unread, and returns it with its
// ending, which must come within the first limit bytes.
func (s *stream) line(offset, limit int) ([]byte, error) {
	for searched := offset; ; {
		window := s.unread()
		window = window[:min(len(window), limit)]
		if i := bytes.IndexByte(window[searched:], '\n'); i >= 0 {
			return window[offset : searched+i+1], nil
		}
		if searched = len(window); searched == limit {
			return nil, errTooLong
		}
		if err := s.fill(); err != nil {
			return nil, err
		}
	}
}

// forward passes n bytes without a look. Bulk data is spliced, and only what has already
// arrived, so that a silent connection holds no pipe.
func (s *stream) forward(n int64) error {
	for bulk := false; ; {
		buffered := min(n, int64(len(s.unread())))
		s.pass(int(buffered))
		if n -= buffered; n == 0 {
			return nil
		}
		s.mayQueue = n >= bufferSize && (bulk || s.end >= bufferSize)
		err := s.fill()
		queued := min(n, s.queued)
		s.mayQueue, s.queued = false, 0
		if err != nil {
			return err
		}
		if bulk = queued > 0; bulk {
			s.releaseBuffer()
			if _, err := io.CopyN(s.to, s.from, queued); err != nil {
				return errUndeliverable
			}
			n -= queued
		}
	}
}

// replay returns a stream that holds data and then ends, and delivers to w.
func replay(data []byte, w io.Writer) *stream {
	return &stream{buf: data, end: len(data), err: io.EOF, to: w}
}
