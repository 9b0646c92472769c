//go:build linux

package gateway

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// relayed is one connection that the kernel sent to the relay.
type relayed struct {
	set     *Set
	client  loader.Client
	cut     sync.Once // reports the end of the connection, which the relay may find twice
	allowed atomic.Pointer[allowance]
}

// allowance is the last request that was allowed. The next on a connection is nearly always the
// same. A policy with a deadline that has passed is another pointer, so the allowance lapses with it.
type allowance struct {
	policy   *policy.Policy
	request  relay.Request
	decision policy.Decision
}

func (g *Gateway) serveRelayed(conn net.Conn, client loader.Client) {
	r := &relayed{set: g.set, client: client}
	g.set.relay.Serve(conn, relay.Origin{
		Dest: client.Original, Proxy: client.Proxy,
		// The relay connects from the client's own namespace, so it reaches nothing that the client could not.
		Dial: func(ctx context.Context) (conn net.Conn, err error) {
			err = g.ns.Do(func() error {
				conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", client.Original.String())
				return err
			})
			return conn, err
		},
		Judge: func(ctx context.Context, request relay.Request) policy.Decision {
			return r.decide(ctx, control.RelayJudge, request)
		},
		Mismatch: func(request relay.Request) bool {
			return r.decide(context.Background(), control.RelayMismatch, request).Verdict.Passes()
		},
		Stands: func(request relay.Request) bool {
			return r.decide(context.Background(), control.RelayStands, request).Verdict.Passes()
		},
	})
}

// DecideForPredecessor decides for a connection that an earlier daemon still carries.
func (s *Set) DecideForPredecessor(ctx context.Context, q control.Relayed) policy.Decision {
	client := loader.Client{Original: q.Client.Original, Proxy: q.Client.Proxy}
	client.PID, client.UID, client.Comm = q.Client.PID, q.Client.UID, q.Client.Comm
	request := relay.Request{Host: q.Request.Host, Port: q.Request.Port, Proto: q.Request.Proto}
	return (&relayed{set: s, client: client}).decide(ctx, q.Question, request)
}

func (r *relayed) decide(ctx context.Context, question control.RelayQuestion, request relay.Request) policy.Decision {
	if successor := r.set.successor.Load(); successor != nil {
		c := r.client
		return (*successor)(ctx, control.Relayed{
			Question: question,
			Client:   control.RelayedClient{PID: c.PID, UID: c.UID, Comm: c.Comm, Original: c.Original, Proxy: c.Proxy},
			Request:  control.RelayedRequest{Host: request.Host, Port: request.Port, Proto: request.Proto},
		})
	}
	switch question {
	case control.RelayJudge:
		return r.judge(ctx, request)
	case control.RelayMismatch:
		return r.judgeUnreadable(request)
	case control.RelayStands:
		return r.judgeAgain(request)
	}
	return policy.Decision{}
}

func (r *relayed) describe(request relay.Request) (policy.Connection, policy.Target) {
	c := policy.Connection{To: r.client.Original, Proxy: r.client.Proxy, Granted: r.set.guard.Opens(r.client.Original)}
	return c, c.Target(request.Proto, request.Host, request.Port)
}

func (r *relayed) judge(ctx context.Context, request relay.Request) policy.Decision {
	guard := r.set.guard
	if last := r.allowed.Load(); last != nil && last.policy == guard.Policy() && last.request == request && !guard.Watched() {
		return last.decision
	}
	for {
		c, target := r.describe(request)
		p := guard.Policy()
		decision := p.DecideRelayed(c, target)
		if decision.Verdict == policy.Allow && !decision.NeedsPerson() {
			r.allowed.Store(&allowance{p, request, decision})
		}
		// Without the proxy, the person was asked at the lookup.
		if !c.Proxy || !decision.NeedsPerson() {
			if decision.Verdict != policy.Allow || guard.Watched() {
				guard.Report(target, decision, r.client.Process)
			}
			return decision
		}
		verdict, settled := guard.Ask(target, r.client.Process)
		if verdict == policy.Allow {
			return guard.Policy().DecideRelayed(c, target)
		} else if verdict != policy.Ask {
			return policy.Decision{}
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return policy.Decision{}
		}
	}
}

func (r *relayed) judgeUnreadable(request relay.Request) policy.Decision {
	c, target := r.describe(request)
	decision := r.set.guard.Policy().DecideUnreadable(c, request.Port)
	if decision.Verdict != policy.Allow {
		r.set.guard.Report(target, decision, r.client.Process)
	}
	return decision
}

// judgeAgain takes a second look at a request that passed. It asks nobody.
func (r *relayed) judgeAgain(request relay.Request) policy.Decision {
	c, target := r.describe(request)
	decision := r.set.guard.Policy().DecideRelayed(c, target)
	if !decision.Verdict.Passes() {
		decision.Verdict = policy.Deny
		r.cut.Do(func() { r.set.guard.Report(target, decision, r.client.Process) })
	}
	return decision
}
