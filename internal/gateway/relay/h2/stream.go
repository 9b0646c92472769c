package h2

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const unknownLength = -1

// Field is a header field. On the wire its name is in lower case.
type Field = hpack.HeaderField

// Stream is one request with its response. One goroutine may read it while another writes, and any
// may call Reset or StopReading.
type Stream struct {
	conn   *Conn
	id     uint32 // zero until a client has sent the head
	ctx    context.Context
	cancel context.CancelFunc
	onCut  func()
	// framesBefore is the count of the connection's frames when a client sent the head.
	framesBefore uint64

	arrived         sync.Cond
	gotHead, gotEnd bool
	response        Response
	trailers        []Field
	in              buffer
	readErr         error // follows what is in the buffer
	expected        int64 // by a request's Content-Length
	received        int64
	window, credit  int // the limit on what is held, and what the peer may still send
	fieldsCost      int

	chunk, rest []byte // the reader's own: what it took last, and the unread end of that

	sentEnd  bool
	writeErr error
	granted  int // what the peer has added to its first window, less what has been sent
}

// Context ends when the stream is cut.
func (s *Stream) Context() context.Context { return s.ctx }

// OnCut has f run, in a goroutine of its own, once the stream is cut. It is context.AfterFunc without
// the garbage, for one function at a time. Nil removes it. The result says whether the stream is still whole.
func (s *Stream) OnCut(f func()) (whole bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.onCut = f; s.ctx.Err() != nil {
		s.tellOfCut()
		return false
	}
	return true
}

func (s *Stream) tellOfCut() {
	if s.onCut != nil {
		go s.onCut()
		s.onCut = nil
	}
}

// fill waits until s.rest has bytes.
func (s *Stream) fill() error {
	if len(s.rest) > 0 {
		return nil
	}
	s.freeChunk()
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for s.in.size == 0 {
		if s.readErr != nil {
			return s.readErr
		}
		s.arrived.Wait()
	}
	s.chunk = s.in.pop()
	s.rest = s.chunk
	s.replenish()
	return nil
}

func (s *Stream) freeChunk() {
	if s.chunk != nil {
		s.in.free(s.chunk)
		s.chunk, s.rest = nil, nil
	}
}

// Read returns io.EOF only after a complete body.
func (s *Stream) Read(into []byte) (int, error) {
	err := s.fill()
	n := copy(into, s.rest)
	s.rest = s.rest[n:]
	return n, err
}

// WriteTo writes each part of the body as it arrives, and holds no buffer while it waits.
func (s *Stream) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		if err = s.fill(); errors.Is(err, io.EOF) {
			return total, nil
		} else if err == nil {
			var n int
			n, err = w.Write(s.rest)
			s.rest, total = s.rest[n:], total+int64(n)
		}
	}
	return total, err
}

// Trailers returns those that followed a complete body.
func (s *Stream) Trailers() []Field {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.trailers
}

// StopReading drops the rest of the body. Its reader gets an error.
func (s *Stream) StopReading() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.stopReading()
}

func (s *Stream) stopReading() {
	s.readErr = ErrCut
	for s.in.size > 0 {
		s.in.free(s.in.pop())
	}
	s.arrived.Broadcast()
}

// Reset cuts the stream, unless it is complete.
func (s *Stream) Reset(code http2.ErrCode) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.reset(code)
}

// release resets the stream unless it is complete, and gives back its memory. Its reader must have returned.
func (s *Stream) release(code http2.ErrCode) {
	s.reset(code)
	s.stopReading()
	s.freeChunk()
	s.in.memory.Hold(-s.fieldsCost)
	s.conn.allowance.renew(s.loan(), 0, 0)
}

// Cost is the memory of a list of fields, with the copies that a relay makes of it.
func Cost(fields []Field) (bytes int) {
	for _, field := range fields {
		bytes += 3 * int(field.Size())
	}
	return bytes
}

func (s *Stream) holdFields(fields []Field) {
	cost := Cost(fields)
	s.fieldsCost += cost
	s.in.memory.Hold(cost)
}

func (c *Conn) newStream(memory Memory) *Stream {
	window := c.limits.ownWindow
	s := &Stream{conn: c, in: buffer{memory: memory}, window: window, credit: window, expected: unknownLength}
	s.arrived.L = &c.mu
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// fail ends both directions of a stream. What has arrived can still be read, and is complete if
// the peer had ended it.
func (s *Stream) fail(cause error) {
	s.readErr, s.writeErr = cmp.Or(s.readErr, cause), cmp.Or(s.writeErr, cause)
	s.forget()
	s.cancel()
	s.tellOfCut()
	s.arrived.Broadcast()
	s.conn.changed.Broadcast()
}

// reset is fail that tells the peer.
func (s *Stream) reset(code http2.ErrCode) {
	if s.conn.streams[s.id] != nil {
		s.conn.queueNumbers(http2.FrameRSTStream, s.id, uint32(code))
	}
	s.fail(ErrCut)
}

func (s *Stream) forgetIfComplete() {
	if s.sentEnd && s.gotEnd {
		s.forget()
	}
}

func (s *Stream) forget() { delete(s.conn.streams, s.id) }
