package relay

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"sync"
)

// untilClose is the length of what only the end of the connection ends.
const untilClose = math.MaxInt64

var errUndeliverable = errors.New("the receiver has gone")

// stream is one direction of a connection. No byte leaves it until it has been passed, and
// passed bytes leave before it waits for more.
type stream struct {
	from         *link
	to           io.Writer
	owner        *session
	whenReadable func(fd uintptr) bool

	pooled *[]byte // the buffer, as it goes back
	pool   *sync.Pool
	size   int // of the next buffer to take

	buf            []byte
	sent, pos, end int    // buf[sent:pos] is passed, and buf[pos:end] is unread
	inserted       []byte // leaves before what is passed
	err            error  // what ended the source

	mayQueue bool  // fill may leave bulk data in the socket,
	queued   int64 // and then says how much there is
}

// attach starts the stream afresh on a source.
func (s *stream) attach(from *link, owner *session) {
	s.releaseBuffer()
	s.from, s.owner, s.whenReadable, s.err = from, owner, s.tryRead, nil
	switch {
	case from.tls != nil:
		s.size = recordSize
	case from == owner.client:
		s.size = requestSize
	default:
		s.size = bulkSize
	}
}

// unread is valid until the stream next waits.
func (s *stream) unread() []byte { return s.buf[s.pos:s.end] }

func (s *stream) pass(n int) { s.pos += n }

// skip drops n unread bytes. All that was passed must have been flushed.
func (s *stream) skip(n int) {
	s.pos += n
	s.sent = s.pos
}

// replace passes text in place of n unread bytes. All that was passed must have been flushed.
func (s *stream) replace(n int, text []byte) {
	s.skip(n)
	s.inserted = text
}

func (s *stream) flush() error {
	passed := s.buf[s.sent:s.pos]
	if s.inserted != nil {
		passed = append(s.inserted, passed...)
	}
	if s.sent, s.inserted = s.pos, nil; len(passed) == 0 {
		return nil
	}
	_, err := s.Write(passed)
	return err
}

// Write sends data to the stream's receiver. All that was passed must have been flushed.
func (s *stream) Write(data []byte) (int, error) {
	n, err := s.to.Write(data)
	if err != nil {
		return n, errUndeliverable
	}
	return n, nil
}

// Read takes bytes out of the stream without passing them.
func (s *stream) Read(into []byte) (int, error) {
	if err := s.await(); err != nil {
		return 0, err
	}
	n := copy(into, s.unread())
	s.skip(n)
	return n, nil
}

// discard drops all that the source still sends, and returns what ended it.
func (s *stream) discard() error {
	for {
		if err := s.await(); err != nil {
			return err
		}
		s.skip(len(s.unread()))
	}
}

// await sends what was passed, and waits until something is unread.
func (s *stream) await() error {
	if err := s.flush(); err != nil {
		return err
	}
	_, err := s.peek(1)
	return err
}

// fill waits for the source, and adds to the buffer or sets s.queued, unless memory is short. Callers
// keep what is unread below maxHead.
func (s *stream) fill() error {
	if err := s.flush(); err != nil || s.err != nil {
		return cmp.Or(err, s.err)
	}
	s.from.Pause()
	s.makeRoom()
	before := s.end
	if err := s.from.raw.Read(s.whenReadable); err != nil {
		s.err = err
	}
	s.owner.heard()
	if s.end > before { // TLS can return its last bytes together with its end
		return nil
	}
	return s.err
}

// tryRead returns false to wait for more. It gives an empty buffer back first, so that a silent
// connection holds none.
func (s *stream) tryRead(fd uintptr) (done bool) {
	if s.from.mustPause() {
		return true
	}
	if s.mayQueue {
		if n := queued(fd); n >= bulkSize {
			s.queued = n
			return true
		}
	}
	if s.buf == nil {
		s.use(takeBuffer(s.size))
	}
	n, err := s.from.poll(fd, s.buf[s.end:])
	if s.end += n; !errors.Is(err, errNothingYet) {
		s.err = err
		return true
	}
	if s.end == 0 {
		s.releaseBuffer()
	}
	return n > 0
}

func (s *stream) makeRoom() {
	unread := s.unread()
	if s.end == requestSize { // this client sends more than short requests
		s.size = max(s.size, bulkSize)
	}
	switch {
	case len(unread) == 0 && len(s.buf) != s.size:
		s.releaseBuffer()
	case len(unread) > 0 && len(unread) == len(s.buf):
		larger, pool := takeBuffer(len(s.buf) + 1)
		copy(*larger, unread)
		s.releaseBuffer()
		s.use(larger, pool)
	case s.pos > 0:
		copy(s.buf, unread)
	}
	s.sent, s.pos, s.end = 0, 0, len(unread)
}

// memory is the account of the stream's session. A replay has none.
func (s *stream) memory() *account {
	if s.owner == nil {
		return nil
	}
	return &s.owner.client.account
}

func (s *stream) use(buffer *[]byte, pool *sync.Pool) {
	s.buf, s.pooled, s.pool = *buffer, buffer, pool
	s.memory().Hold(len(s.buf))
}

func (s *stream) releaseBuffer() {
	if s.pooled != nil {
		s.memory().Hold(-len(s.buf))
		s.pool.Put(s.pooled)
	}
	s.buf, s.pooled, s.sent, s.pos, s.end = nil, nil, 0, 0, 0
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

// forward passes n bytes without a look. Bulk data outside TLS is spliced, and only what has
// already arrived, so that a silent connection holds no pipe.
func (s *stream) forward(n int64) error {
	for bulk := false; ; {
		buffered := min(n, int64(len(s.unread())))
		s.pass(int(buffered))
		if n -= buffered; n == 0 {
			return nil
		}
		s.mayQueue = n >= bulkSize && (bulk || s.end >= bulkSize) && s.err == nil && s.from.tls == nil
		err := s.fill()
		queued := min(n, s.queued)
		s.mayQueue, s.queued = false, 0
		if err != nil {
			return err
		}
		if bulk = queued > 0; bulk {
			s.releaseBuffer()
			if _, err := io.CopyN(s.to, s.from.conn, queued); err != nil {
				return errUndeliverable
			}
			s.from.meter.Load().add(0, queued)
			n -= queued
		}
	}
}

// replay returns a stream that holds data and then ends, and delivers to w.
func replay(data []byte, w io.Writer) *stream {
	return &stream{buf: data, end: len(data), err: io.EOF, to: w}
}
