package h2

import (
	"encoding/binary"
	"runtime"

	"golang.org/x/net/http2"
)

// maxQueued is how many unsent bytes make the streams wait. The receiver, which only adds short
// replies, waits at twice as many.
const maxQueued = 2 * chunkSize

// send writes what is queued until the connection has ended. It ignores errors: the receiver meets
// them too, after the last frames that the peer sent.
func (c *Conn) send() {
	for chunk := c.nextChunk(); chunk != nil; chunk = c.nextChunk() {
		_, _ = c.transport.Write(chunk)
		c.out.free(chunk)
	}
}

func (c *Conn) nextChunk() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.out.size == 0 {
		if c.ended {
			return nil
		}
		c.queued.Wait()
	}
	if c.out.size < chunkSize && len(c.streams) > 0 { // streams that are ready to run can share this write
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	c.changed.Broadcast()
	return c.out.pop()
}

// queue adds one frame. The Framer's own methods would copy each payload once more.
func (c *Conn) queue(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	if c.ended {
		return
	}
	var header [9]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(payload))<<8|uint32(kind))
	header[4] = byte(flags)
	binary.BigEndian.PutUint32(header[5:], id)
	c.out.write(header[:])
	c.out.write(payload)
	c.queued.Signal()
}

func (c *Conn) queueNumbers(kind http2.FrameType, id uint32, numbers ...uint32) {
	payload := make([]byte, 0, 8)
	for _, n := range numbers {
		payload = binary.BigEndian.AppendUint32(payload, n)
	}
	c.queue(kind, 0, id, payload)
}

// headerBlock receives the encoder's output.
type headerBlock []byte

func (b *headerBlock) Write(data []byte) (int, error) {
	*b = append(*b, data...)
	return len(data), nil
}

func (c *Conn) queueHead(id uint32, fields []Field, end bool) {
	before := cap(c.block)
	c.block = c.block[:0]
	for _, field := range fields {
		_ = c.encoder.WriteField(field) // a headerBlock takes everything
	}
	if grown := cap(c.block) - before; grown > 0 {
		c.transport.Hold(2 * grown) // the encoder keeps a buffer too
	}
	kind, flags, rest := http2.FrameHeaders, http2.Flags(0), c.block
	if end {
		flags = http2.FlagHeadersEndStream
	}
	for ; len(rest) > maxFrame; kind, flags, rest = http2.FrameContinuation, 0, rest[maxFrame:] {
		c.queue(kind, flags, id, rest[:maxFrame])
	}
	c.queue(kind, flags|http2.FlagHeadersEndHeaders, id, rest)
}

// awaitRoom waits until the stream may queue a frame, with data in it if needsWindow.
func (s *Stream) awaitRoom(needsWindow bool) error {
	for c := s.conn; s.writeErr == nil; c.changed.Wait() {
		if c.ended || c.out.size < maxQueued && (!needsWindow || s.sendable() > 0) {
			break
		}
	}
	return s.writeErr
}

func (s *Stream) sendable() int { return min(s.conn.sendWindow, s.conn.peerWindow+s.granted) }

// IsBlocked reports whether the peer's windows let the stream send nothing.
func (s *Stream) IsBlocked() bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.sendable() <= 0
}

// WriteHead sends a head, or trailers. If end is set, nothing follows.
func (s *Stream) WriteHead(fields []Field, end bool) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	err := s.awaitRoom(false)
	if err == nil && s.id == 0 {
		err = s.open()
	}
	if err != nil {
		return err
	}
	if s.conn.queueHead(s.id, fields, end); end {
		s.endWriting()
	}
	return nil
}

// Write sends a part of the body, as fast as the peer's windows allow.
func (s *Stream) Write(data []byte) (sent int, _ error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for sent < len(data) {
		if err := s.awaitRoom(true); err != nil {
			return sent, err
		}
		n := min(len(data)-sent, maxFrame, s.sendable())
		s.conn.queue(http2.FrameData, 0, s.id, data[sent:sent+n])
		sent, s.granted, s.conn.sendWindow = sent+n, s.granted-n, s.conn.sendWindow-n
	}
	return sent, nil
}

// End says that the body is complete, with trailers if there are any.
func (s *Stream) End(trailers []Field) error {
	if len(trailers) > 0 {
		return s.WriteHead(trailers, true)
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.writeErr != nil {
		return s.writeErr
	}
	s.conn.queue(http2.FrameData, http2.FlagDataEndStream, s.id, nil)
	s.endWriting()
	return nil
}

func (s *Stream) endWriting() {
	s.sentEnd, s.writeErr = true, ErrCut
	s.forgetIfComplete()
}
