package relay

import (
	"bytes"
	"cmp"

	"github.com/egressd/egressd/policy"
)

// serveRequests relays HTTP/1. It returns the leg that follows once a request has opened a tunnel.
func (s *session) serveRequests(l leg) (leg, error) {
	for first := true; ; first = false {
		var head requestHead
		err := head.read(&s.up)
		if first {
			s.liftLimit()
		}
		request, misplaced := s.resolve(l, &head)
		if err = cmp.Or(err, misplaced); err != nil {
			return l, s.rejectHead(l, &head, request, err)
		}
		check, err := s.serveRequest(l, &head, request)
		if err != nil {
			return l, err
		}
		if head.kind != connect && !head.upgrade {
			continue
		}
		// Only the answer tells whether the next byte starts a request.
		switch paired, tunnel := s.inflight.awaitAnswers(); {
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
func (s *session) resolve(l leg, head *requestHead) (Request, error) {
	to := head.authority()
	request := l.request(to.host, policy.HTTP)
	if s.isInspected() {
		request = s.hello
	}
	if head.kind != connect {
		request.Method, request.Path, request.HasBody, request.Upgrade = head.method, head.path, head.hasBody(), head.upgrade
	}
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

// serveRequest has one request judged and sends it on, or tells the client why not. It returns the
// check for the tunnel that a CONNECT may open.
func (s *session) serveRequest(l leg, head *requestHead, request Request) (policy.Check, error) {
	s.client.raise(&s.headCost, 2*head.size) // for the copies that edits make, and that of a CONNECT
	if !s.awaitTurn(head) {
		return policy.Check{}, errHangUp
	}
	since, check := s.relay.rechecks.Load(), l.check
	if !s.isInspected() {
		decision := s.origin.Judge(s.ctx, request.destination())
		if check = decision.Check; !decision.Verdict.Passes() {
			return check, s.forbid(head, request, decision.Reason.String())
		}
	}
	e := exchange{Request: request, kind: head.kind, http10: head.http10, last: s.mayShare() && head.keepServerOpen(&s.up)}
	if s.frames = nil; head.kind == connect {
		s.connectHead = bytes.Clone(head.text(&s.up))
	} else if check.Inspect {
		c := s.examine(head, request)
		defer c.close()
		if !c.Passes {
			return check, s.forbid(head, request, c.Why)
		}
		l.check.Inspect, e.filter, s.frames = true, c.filter(), c.Frames
	}
	s.client.raise(&s.pipelineCost, s.inflight.expect(e))
	if s.revokedSince(since) {
		return check, errRefused
	}
	if err := s.send(l, head, request); err != nil || !e.last {
		return check, err
	}
	return check, s.up.discard()
}

// awaitTurn sends a request that can open a tunnel only when nothing else is unanswered, so that
// no part of an earlier response can be taken for its answer.
func (s *session) awaitTurn(head *requestHead) bool {
	if head.kind != connect && !head.upgrade {
		return s.inflight.awaitRoom()
	}
	paired, _ := s.inflight.awaitAnswers()
	return paired
}

// send delivers a request that has passed, and connects first if it is the first.
func (s *session) send(l leg, head *requestHead, request Request) error {
	s.tally.turnTo(request)
	if head.closes || head.http10 || head.stateful {
		s.inflight.tie()
	}
	if s.server == nil && head.isRepeatable() && s.sendOnBorrowed(head.text(&s.up), request) {
		head.take(&s.up)
		return nil
	}
	if err := s.dial(request); err != nil {
		return s.rejectServer(head, request, err)
	}
	s.uploading.Store(head.hasBody())
	defer s.uploading.Store(false)
	if err := head.forward(&s.up); err != nil {
		s.inflight.tie()
		return s.reject(l, request, err)
	}
	return nil
}
