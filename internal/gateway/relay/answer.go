package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

var (
	// errLastResponse says that the client has had the response that it asked to be the last.
	errLastResponse = errors.New("the last response has been sent")
	// errMustClose says that the relay has told the client that its connection closes.
	errMustClose = errors.New("no response can follow")
	// errUnasked is for bytes that answer no request.
	errUnasked = errors.New("the server sent what nobody asked for")
)

// answer carries the server's direction. What cannot be read as responses can open no tunnel. It
// reaches the client all the same, unless responses are being filtered.
func (s *session) answer() {
	defer s.down.releaseBuffer()
	err := s.pairResponses()
	switch { // these leave the server connection between responses
	case errors.Is(err, errLastResponse):
		s.linger()
		return
	case errors.Is(err, os.ErrDeadlineExceeded): // recallServer sets the only deadline
		return
	}
	s.inflight.unpair()
	switch filtered := s.inflight.holds(func() bool { return s.inflight.filtered }); {
	case errors.Is(err, errMustClose), filtered && errors.Is(err, errUnasked):
		s.linger()
		return
	case !filtered && !errors.Is(err, errUndeliverable):
		err = s.down.forward(untilClose)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed):
		s.passOnEOF(s.down.from, s.client)
	default:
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
			s.down.err, err = io.EOF, io.EOF
		}
		if err != nil {
			return err
		}
		if betweenResponses && (first[0] == '\r' || first[0] == '\n') {
			s.down.pass(1)
			continue
		}
		request, found := s.inflight.oldest()
		if !found {
			return errUnasked
		}
		tunnel, err := s.deliverResponse(request)
		if err != nil {
			return err
		}
		betweenResponses = !tunnel
	}
}

func (s *session) deliverResponse(to exchange) (tunnel bool, err error) {
	head, err := forwardResponse(&s.down, to)
	if err != nil {
		return false, err
	}
	s.inflight.receive(head.keepsConnection() && !head.stateful && len(s.down.unread()) == 0)
	if to.last {
		s.client.cork()
	}
	if err := s.down.flush(); err != nil {
		return false, err
	}
	s.inflight.answered(head.tunnel)
	switch {
	case head.tunnel && to.filter != nil:
		return true, scrubUpgraded(&s.down, to.filter.Secrets, head.webSocket)
	case to.last:
		return false, errLastResponse
	case head.last:
		return false, errMustClose
	}
	return head.tunnel, nil
}
