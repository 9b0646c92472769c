package relay

import (
	"cmp"
	"errors"
	"io"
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
			return s.reject(l, l.request("", policy.TLS), errWrongOpening)
		}
	}
}

func (s *session) limitOpening() {
	_ = s.client.conn.SetReadDeadline(time.Now().Add(cmp.Or(s.relay.openingTimeout, openingTimeout)))
}

func (s *session) liftLimit() { _ = s.client.conn.SetReadDeadline(time.Time{}) }

func (s *session) serveHello(l leg) error {
	s.limitOpening()
	name, err := readHello(&s.up)
	hello, check, since := l.request(name, policy.TLS), l.check, s.relay.rechecks.Load()
	switch inTunnel := l.via.Host != ""; {
	case err != nil:
		return s.reject(l, hello, err)
	case !inTunnel:
		decision := s.origin.Judge(s.ctx, hello)
		if check = decision.Check; !decision.Verdict.Passes() {
			return errRefused
		}
	case !sameHost(name, l.via.Host):
		return s.reject(l, hello, errWrongOpening)
	default: // the host may have become inspected since its CONNECT
		check.Inspect = s.origin.Stands(hello).Check.Inspect
	}
	if check.Inspect {
		return s.terminate(hello, since)
	}
	return s.passRestSince(hello, since)
}

// revokedSince covers a Recheck that came after a verdict but before its request was in flight.
func (s *session) revokedSince(rechecks uint64) bool {
	return s.relay.rechecks.Load() != rechecks && !s.stands()
}

// passRest forwards all that the client still sends, on the strength of r.
func (s *session) passRest(r Request) error { return s.passRestSince(r, s.relay.rechecks.Load()) }

func (s *session) passRestSince(r Request, rechecks uint64) error {
	s.inflight.open(r, true)
	if s.revokedSince(rechecks) {
		return errRefused
	}
	s.tally.turnTo(r)
	if err := s.dial(r); err != nil {
		return err
	}
	s.liftLimit()
	if s.frames != nil {
		return cmp.Or(s.frames(&s.up, &s.up), io.EOF)
	}
	return s.up.forward(untilClose)
}
