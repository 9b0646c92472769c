package h2

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/http2"
)

const (
	// workerCost is the stack of a goroutine that runs handlers, and what a request needs beside its fields.
	workerCost = 18 << 10
	// workerPatience is how long one waits for another request.
	workerPatience = 100 * time.Millisecond
	// lingerPatience is how long the handler of a complete stream may outlive its connection. It may
	// still be passing on the end of an upload.
	lingerPatience = 30 * time.Second
)

// A client is on loopback, so small windows do not slow its uploads.
var serverLimits = limits{head: 64 << 10, ownWindow: 16 << 10, maxLoan: 64 << 10}

// Request is the head of a request. Nothing in it has been decoded or normalised.
type Request struct {
	Method, Authority, Path string
	Fields                  []Field
	// Length is that of the body, to which the stream holds the client, or -1 if it is unknown.
	Length int64
	// TooLong says that the head is over 64 KiB, and that the rest here is incomplete.
	TooLong bool
}

// Handler serves one request. It must return soon once the stream's context has ended. If it has
// not ended the response by then, the stream is reset.
type Handler func(*Stream, *Request)

type server struct {
	handler Handler
	running map[*Stream]struct{} // the streams whose handlers have not returned, open or not
	jobs    chan job             // for the workers that have none
}

type job struct {
	stream  *Stream
	request *Request
}

// ReadPreface reads the bytes with which a client must open, before Serve.
func ReadPreface(r io.Reader) error {
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(r, preface); err != nil {
		return err
	}
	if string(preface) != http2.ClientPreface {
		return errProtocol
	}
	return nil
}

// Serve runs the handler for each request, concurrently. It returns what ended the connection once
// every handler has returned.
func Serve(t Transport, allowance *Allowance, handler Handler) error {
	c := newConn(t, serverLimits, allowance, "", http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: MaxStreams})
	c.server = &server{handler: handler, running: map[*Stream]struct{}{}, jobs: make(chan job)}
	err := c.run()
	close(c.server.jobs)
	defer time.AfterFunc(lingerPatience, c.cutRunning).Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.server.running) > 0 {
		c.changed.Wait()
	}
	return err
}

func (c *Conn) cutRunning() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.server.running {
		s.fail(ErrCut)
	}
}

// IsFault reports whether a connection ended with a GOAWAY, as when the peer broke the protocol.
func IsFault(err error) bool {
	_, is := errors.AsType[http2.ConnectionError](err)
	return is
}

func (c *Conn) mayPeerOpen(id uint32) bool { return c.server != nil && id > c.lastID && id%2 == 1 }

func (c *Conn) accept(f *http2.MetaHeadersFrame) error {
	if !c.mayPeerOpen(f.StreamID) {
		return errProtocol
	}
	request, wellFormed := requestIn(f)
	switch {
	case !wellFormed:
		return streamFault(http2.ErrCodeProtocol)
	case len(c.streams) >= MaxStreams:
		return streamFault(http2.ErrCodeRefusedStream)
	}
	// A stream that was reset keeps its place until its handler returns, so resets buy no extra work.
	for len(c.server.running) >= MaxStreams {
		c.changed.Wait()
	}
	s := c.newStream(c.transport)
	s.id, s.gotHead, s.expected = f.StreamID, true, request.Length
	if f.StreamEnded() {
		s.gotEnd, s.readErr = true, io.EOF
	}
	s.holdFields(f.Fields)
	c.streams[s.id], c.lastID = s, s.id
	c.server.running[s] = struct{}{}
	select {
	case c.server.jobs <- job{s, request}:
	default:
		c.transport.Hold(workerCost)
		go c.work(job{s, request})
	}
	return nil
}

// work serves requests for as long as they keep coming. A new goroutine for each would spend a
// tenth of the time on growing its stack.
func (c *Conn) work(next job) {
	defer c.transport.Hold(-workerCost)
	for timer := time.NewTimer(workerPatience); next.stream != nil; {
		c.serve(next.stream, next.request)
		timer.Reset(workerPatience)
		select {
		case next = <-c.server.jobs:
		case <-timer.C:
			return
		}
	}
}

func (c *Conn) serve(s *Stream, request *Request) {
	c.server.handler(s, request)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.server.running, s)
	if s.sentEnd {
		s.release(http2.ErrCodeNo) // asks the client to stop an upload, and keep the response
	} else {
		s.release(http2.ErrCodeInternal)
	}
}

// requestIn applies RFC 9113 section 8.3.1. The Framer has checked the syntax and order of the fields.
func requestIn(f *http2.MetaHeadersFrame) (_ *Request, wellFormed bool) {
	r := &Request{
		Method: f.PseudoValue("method"), Authority: f.PseudoValue("authority"), Path: f.PseudoValue("path"),
		Fields: f.RegularFields(), Length: unknownLength, TooLong: f.Truncated,
	}
	for _, field := range r.Fields {
		switch {
		case IsHopByHop(field.Name), field.Name == "te" && field.Value != "trailers" && field.Value != "":
			return nil, false
		case field.Name == "content-length":
			length, err := strconv.ParseUint(field.Value, 10, 63)
			if err != nil || r.Length != unknownLength || length > 0 && f.StreamEnded() {
				return nil, false
			}
			r.Length = int64(length)
		}
	}
	if f.StreamEnded() {
		r.Length = 0
	}
	isComplete := r.Method == http.MethodConnect || r.Method != "" && r.Path != "" && f.PseudoValue("scheme") != ""
	return r, r.TooLong || isComplete && f.PseudoValue("protocol") == ""
}

// IsHopByHop reports whether a field, in lower case, belongs to a connection of HTTP/1 and so has no
// place in HTTP/2.
func IsHopByHop(name string) bool {
	switch name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	}
	return false
}
