package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// dialTimeout stands in for the client's own, which was met when it reached the relay.
	dialTimeout = 30 * time.Second
	// lingerTimeout is how long a client may go on sending after its last response. Closing on
	// unread bytes is a reset, and many clients would report that in place of the response.
	lingerTimeout = 5 * time.Second
)

// errHangUp ends a connection in good order: the client gets the rest of what the server sends.
var errHangUp = errors.New("no more requests can be forwarded")

// session is one client connection, with its server connection once a request has passed.
type session struct {
	relay     *Relay
	origin    Origin
	ctx       context.Context
	cancel    context.CancelFunc
	lastHeard atomic.Uint64 // by Relay.arrivals
	ledger    ledger

	client    socket
	up, down  stream // from the client, and from the server
	answering sync.WaitGroup
	halfDone  atomic.Bool // one direction has reached its end

	mu     sync.Mutex
	server socket // written only by run's goroutine, which may read it unlocked
}

func newSession(r *Relay, client net.Conn, o Origin) (*session, error) {
	s := &session{relay: r, origin: o}
	s.ledger.changed.L = &s.ledger.mu
	if err := s.up.attach(client, s); err != nil {
		return nil, err
	}
	s.client = s.up.from
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// run carries the client's direction, and returns when both have ended.
func (s *session) run() {
	defer s.cancel()
	err := s.serve(s.firstLeg())
	s.up.releaseBuffer()
	switch {
	case errors.Is(err, io.EOF):
		s.passOnEOF(s.server)
	case errors.Is(err, errHangUp), errors.Is(err, errUndeliverable):
		s.hangUp() // a server that has stopped reading may have said why
	default:
		s.reset()
	}
	s.answering.Wait()
	_ = s.client.Close()
	if s.server != nil {
		_ = s.server.Close()
	}
}

// passOnEOF half-closes, unless both directions have ended and run is about to close.
func (s *session) passOnEOF(to socket) {
	if !s.halfDone.Swap(true) && to != nil {
		_ = to.CloseWrite()
	}
}

func (s *session) hangUp() {
	if s.server != nil {
		_ = s.server.CloseWrite()
	}
	var discarding sync.WaitGroup
	discarding.Go(func() {
		if _, err := io.Copy(io.Discard, s.client); errors.Is(err, syscall.ECONNRESET) {
			s.reset()
		}
	})
	s.answering.Wait()
	_ = s.client.CloseWrite()
	_ = s.client.SetReadDeadline(time.Now().Add(lingerTimeout))
	discarding.Wait()
}

// reset ends the session at once, from any goroutine. The client goes first, so that it is
// never told of the server's end as if that were orderly.
func (s *session) reset() {
	resetSocket(s.client)
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		resetSocket(s.server)
	}
}

func (s *session) stands() bool {
	for _, r := range s.ledger.current() {
		if !s.origin.Stands(r) {
			return false
		}
	}
	return true
}

// dial connects to the server and starts its direction. The ledger must already hold the
// request that is the reason for it.
func (s *session) dial() error {
	if s.server != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	server, err := s.origin.Dial(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.down.attach(server, s), s.ctx.Err()); err != nil {
		_ = server.Close()
		return err
	}
	s.server = s.down.from
	s.up.to, s.down.to = newSender(&s.down), newSender(&s.up)
	s.answering.Go(s.answer)
	return nil
}

// answer carries the server's direction. What cannot be read as responses reaches the client
// all the same, but can open no tunnel.
func (s *session) answer() {
	defer s.down.releaseBuffer()
	err := s.pairResponses()
	s.ledger.unpair()
	if !errors.Is(err, errUndeliverable) {
		err = s.down.forward(untilClose)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
		s.passOnEOF(s.client)
	} else {
		s.reset()
	}
}

// pairResponses returns at the first thing that is not the response to a request.
func (s *session) pairResponses() error {
	for betweenResponses := false; ; {
		first, err := s.down.peek(1)
		if betweenResponses && errors.Is(err, syscall.ECONNRESET) {
			// A server that closes on pipelined requests resets. Doing the same would lose the
			// part of its last response that the client has not taken yet.
			s.down.err = io.EOF
		}
		if err != nil {
			return err
		}
		if betweenResponses && (first[0] == '\r' || first[0] == '\n') {
			s.down.pass(1)
			continue
		}
		request, found := s.ledger.oldest()
		if !found {
			return nil
		}
		tunnel, err := forwardResponse(&s.down, request)
		if err != nil {
			return err
		}
		s.ledger.answered(tunnel)
		betweenResponses = !tunnel
	}
}
