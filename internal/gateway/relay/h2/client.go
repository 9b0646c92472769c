package h2

import (
	"context"
	"math"
	"net/http"
	"strconv"

	"golang.org/x/net/http2"
)

var clientLimits = limits{head: 256 << 10, ownWindow: 32 << 10, maxLoan: allowanceSize / 2}

// lastUsableID leaves room for the streams that are already reserved.
const lastUsableID = math.MaxInt32 - 4*MaxStreams

// Response is the final head of a response.
type Response struct {
	Status int
	Fields []Field
	// Ended says that neither a body nor trailers follow.
	Ended bool
}

// NewClient starts a client's end of a connection. It closes the transport when that fails.
func NewClient(t Transport, allowance *Allowance) *Conn {
	c := newConn(t, clientLimits, allowance, http2.ClientPreface, http2.Setting{ID: http2.SettingEnablePush})
	go func() {
		_ = c.run()
		_ = t.Close()
	}()
	return c
}

// Reserve returns a stream for a request, which must be closed, or nil if the connection has no room.
// Only the first request may go before the server has said how many it takes. The response's
// memory is declared to memory.
func (c *Conn) Reserve(ctx context.Context, memory Memory) *Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reserved > 0 && !c.isSettled() {
		c.mu.Unlock()
		select {
		case <-c.settled:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	if c.draining || c.reserved >= c.peerStreams {
		return nil
	}
	c.reserved++
	return c.newStream(memory)
}

// State reports whether the connection has no request, and whether it will take any more.
func (c *Conn) State() (idle, usable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reserved == 0, !c.draining
}

// open gives a reserved stream its number, as its head is about to be queued.
func (s *Stream) open() error {
	c := s.conn
	if c.draining {
		s.fail(ErrRefused)
		return ErrRefused
	}
	s.id, s.framesBefore = (c.lastID+1)|1, c.frames
	c.streams[s.id], c.lastID, c.draining = s, s.id, s.id >= lastUsableID
	return nil
}

// drain follows a server's GOAWAY, which says that it has ignored the streams after last.
func (c *Conn) drain(last uint32) {
	c.draining = true
	for id, s := range c.streams {
		if id > last {
			s.refuse()
		}
	}
}

// refuse follows the peer's word that it has not acted on a request. A response proves that wrong.
func (s *Stream) refuse() {
	if s.gotHead {
		s.fail(ErrCut)
	} else {
		s.fail(ErrRefused)
	}
}

// receiveResponse drops interim responses.
func (s *Stream) receiveResponse(f *http2.MetaHeadersFrame) error {
	switch status, err := strconv.Atoi(f.PseudoValue("status")); {
	case err != nil, status < http.StatusContinue, status > 999, status < http.StatusOK && f.StreamEnded():
		return streamFault(http2.ErrCodeProtocol)
	case status >= http.StatusOK:
		s.gotHead, s.response = true, Response{status, f.RegularFields(), f.StreamEnded()}
		s.holdFields(f.Fields)
		s.arrived.Broadcast()
	}
	if f.StreamEnded() {
		return s.receiveEnd()
	}
	return nil
}

// ReadResponse waits for the head of the response to the request that WriteHead has sent.
func (s *Stream) ReadResponse() (Response, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for s.grant(); !s.gotHead; s.arrived.Wait() {
		if s.readErr != nil {
			return Response{}, s.readErr
		}
	}
	return s.response, nil
}

// Close cancels a client's stream unless it is complete, and frees its place. Its reader must have returned.
// A connection that has been silent since the request may be dead, so it gets no more.
func (s *Stream) Close() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.id != 0 && s.conn.frames == s.framesBefore {
		s.conn.draining = true
	}
	s.release(http2.ErrCodeCancel)
	s.conn.reserved--
}
