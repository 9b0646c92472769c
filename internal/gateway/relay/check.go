package relay

import (
	"cmp"
	"errors"
	"time"

	"github.com/egressd/egressd/policy"
)

const errWrongOpening unreadable = "the connection does not open with the protocol that its rule allows"

var errRefused = errors.New("refused")

// leg is a stretch of the client's bytes under one check: a connection, or a tunnel within it.
type leg struct {
	check policy.Check
	// via is what opened the tunnel. On the connection itself only its port is set.
	via Request
}

func (l leg) request(host string, proto policy.Proto) Request {
	return Request{Host: host, Port: l.via.Port, Proto: proto}
}

func (s *session) firstLeg() leg {
	direct := !s.origin.Proxy
	return leg{policy.Check{TLS: direct, HTTP: direct, Proxy: !direct}, Request{Port: s.origin.Dest.Port()}}
}

// serve holds all that the client sends to its check, and returns what ended it.
func (s *session) serve(l leg) error {
	for {
		if l.check == (policy.Check{}) {
			return s.passRest(l.via)
		}
		if !l.check.Plain { // there the server may speak first, and take its time
			s.limitOpening()
		}
		first, err := s.up.peek(1)
		if err != nil {
			return err
		}
		switch isTLS := opensTLS(first[0]); {
		case l.check.Proxy, l.check.HTTP && !l.check.Plain && !isTLS:
			if l, err = s.serveRequests(l); err != nil {
				return err
			}
		case l.check.TLS && isTLS:
			return s.serveHello(l)
		case l.check.Plain && !isTLS:
			return s.passRest(l.via)
		default:
			return s.mismatch(l.request("", policy.TLS), errWrongOpening)
		}
	}
}

func (s *session) limitOpening() {
	_ = s.client.SetReadDeadline(time.Now().Add(cmp.Or(s.relay.openingTimeout, openingTimeout)))
}

func (s *session) liftLimit() { _ = s.client.SetReadDeadline(time.Time{}) }

func (s *session) serveHello(l leg) error {
	s.limitOpening()
	name, err := readHello(&s.up)
	hello := l.request(name, policy.TLS)
	switch inTunnel := l.via.Host != ""; {
	case err != nil:
		return s.mismatch(hello, err)
	case !inTunnel:
		since := s.relay.rechecks.Load()
		if !s.origin.Judge(s.ctx, hello).Verdict.Passes() {
			return errRefused
		}
		return s.passRestSince(hello, since)
	case !sameHost(name, l.via.Host):
		return s.mismatch(hello, errWrongOpening)
	default:
		return s.passRest(hello)
	}
}

// serveRequests returns the leg that follows once a request has opened a tunnel.
func (s *session) serveRequests(l leg) (leg, error) {
	for first := true; ; first = false {
		var head requestHead
		err := head.read(&s.up)
		if first {
			s.liftLimit()
		}
		request, misplaced := l.resolve(&head)
		if err = cmp.Or(err, misplaced); err != nil {
			return l, s.rejectHead(l, &head, request, err)
		}
		check, err := s.admit(&head, request)
		if err != nil {
			return l, err
		}
		if err := head.forward(&s.up); err != nil {
			return l, s.rejectHTTP(l, request, err)
		}
		if head.kind != connect && !head.upgrade {
			continue
		}
		// Only the answer tells whether the next byte starts a request.
		switch paired, tunnel := s.ledger.awaitAnswers(); {
		case tunnel && head.kind == connect:
			return leg{check, request}, nil
		case tunnel:
			return leg{via: request}, nil
		case !paired:
			return l, errHangUp
		}
	}
}

// resolve says what a head asks for on this leg, and whether it may ask that here.
func (l leg) resolve(head *requestHead) (Request, error) {
	to := head.authority()
	request := l.request(to.host, policy.HTTP)
	switch {
	case !l.check.Proxy && head.kind == connect:
		return request, errNotProxy
	case !l.check.Proxy:
		return request, nil
	case head.target.host == "":
		return request, errNeedsFullURL
	case to.port == 0:
		return request, errNoPort
	case head.kind == connect:
		request.Proto = policy.TCP
	case to.tls:
		request.Proto = policy.TLS
	}
	request.Port = to.port
	return request, nil
}

// admit has a request judged, and readies the connection for it. It tells the client of a failure.
func (s *session) admit(head *requestHead, request Request) (policy.Check, error) {
	if !s.awaitTurn(head) {
		return policy.Check{}, errHangUp
	}
	since := s.relay.rechecks.Load()
	decision := s.origin.Judge(s.ctx, request)
	if !decision.Verdict.Passes() {
		return policy.Check{}, s.forbid(head, request, decision.Reason.String())
	}
	s.ledger.expect(exchange{request, head.kind, head.upgrade})
	if s.revokedSince(since) {
		return policy.Check{}, errRefused
	}
	if err := s.dial(); err != nil {
		return policy.Check{}, s.reportUnreachable(head, err)
	}
	return decision.Check, nil
}

// awaitTurn sends a request that can open a tunnel only when nothing else is unanswered, so that
// no part of an earlier response can be taken for its answer.
func (s *session) awaitTurn(head *requestHead) bool {
	if head.kind != connect && !head.upgrade {
		return s.ledger.awaitRoom()
	}
	paired, _ := s.ledger.awaitAnswers()
	return paired
}

// revokedSince covers a Recheck that came after a verdict but before the ledger held it.
func (s *session) revokedSince(rechecks uint64) bool {
	return s.relay.rechecks.Load() != rechecks && !s.stands()
}

// passRest forwards all that the client still sends, on the strength of r.
func (s *session) passRest(r Request) error { return s.passRestSince(r, s.relay.rechecks.Load()) }

func (s *session) passRestSince(r Request, rechecks uint64) error {
	s.ledger.openRaw(r)
	if s.revokedSince(rechecks) {
		return errRefused
	}
	if err := s.dial(); err != nil {
		return err
	}
	s.liftLimit()
	return s.up.forward(untilClose)
}
