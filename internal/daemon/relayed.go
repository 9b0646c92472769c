//go:build linux

package daemon

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// relayed is one connection that the kernel sent to the relay.
type relayed struct {
	*outpost
	client  loader.Client
	cut     sync.Once // reports the end of the connection, which the relay may find twice
	allowed atomic.Pointer[allowance]
}

// allowance is the last request that was allowed. The next on a connection is nearly always the same.
type allowance struct {
	policy   *policy.Policy
	request  relay.Request
	decision policy.Decision
}

func (o *outpost) origin(client loader.Client) relay.Origin {
	r := &relayed{outpost: o, client: client}
	put := func(ctx context.Context, question control.RelayQuestion, request relay.Request) policy.Decision {
		if o.daemon.upgrading.Load() {
			return o.daemon.askSuccessor(ctx, control.Relayed{Question: question, Client: client, Request: request})
		}
		return r.answer(ctx, question, request)
	}
	return relay.Origin{
		Dest: client.Original, Proxy: client.Proxy, Dial: r.dial,
		Judge: func(ctx context.Context, request relay.Request) policy.Decision {
			return put(ctx, control.RelayJudge, request)
		},
		Mismatch: func(request relay.Request) bool {
			return put(context.Background(), control.RelayMismatch, request).Verdict.Passes()
		},
		Stands: func(request relay.Request) bool {
			return put(context.Background(), control.RelayStands, request).Verdict.Passes()
		},
	}
}

func (r *relayed) answer(ctx context.Context, question control.RelayQuestion, request relay.Request) policy.Decision {
	switch question {
	case control.RelayJudge:
		return r.judge(ctx, request)
	case control.RelayMismatch:
		return r.mismatch(request)
	case control.RelayStands:
		return r.stands(request)
	}
	return policy.Decision{}
}

// dial connects from the client's own namespace, so the relay reaches nothing that it could not.
func (r *relayed) dial(ctx context.Context) (conn net.Conn, err error) {
	err = r.ns.Do(func() error {
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", r.client.Original.String())
		return err
	})
	return conn, err
}

// target is what a request asks for. Through the proxy that is whatever it names. Otherwise it is
// the address that the client connected to, under the name that the request gives.
func (r *relayed) target(request relay.Request) policy.Target {
	target := policy.Target{Proto: request.Proto, Port: request.Port}
	name, addr, err := policy.ParseHost(request.Host)
	if target.Host, target.Addr = name, addr; err != nil {
		target.Host = request.Host
	}
	if !r.client.Proxy {
		target.Addr = r.client.Original.Addr()
	}
	return target
}

func (r *relayed) decide(p *policy.Policy, target policy.Target) policy.Decision {
	if target.Host != "" && !policy.IsHostName(target.Host) || target.Host == "" && !target.Addr.IsValid() {
		return p.NameMismatch()
	}
	decision := p.Decide(target)
	switch {
	case decision.Check.Proxy: // the proxy, asked for itself, would take requests unseen
		return policy.Decision{Reason: policy.ReasonName}
	case !r.client.Proxy && decision.Step == policy.StepOtherwise && decision.Verdict != policy.Allow:
		return p.NameMismatch()
	case decision.Verdict.Passes() && !r.destinationStands(p):
		return policy.Decision{Reason: policy.ReasonUnlisted}
	}
	return decision
}

func (r *relayed) judge(ctx context.Context, request relay.Request) policy.Decision {
	d := r.daemon
	if last := r.allowed.Load(); last != nil && last.policy == d.Policy() && last.request == request && !d.watchers.any() {
		return last.decision
	}
	for target := r.target(request); ; {
		p := d.Policy()
		decision := r.decide(p, target)
		if decision.Verdict == policy.Allow && !isApproval(decision) {
			r.allowed.Store(&allowance{p, request, decision})
		}
		if !r.client.Proxy || decision.Verdict != policy.Ask && !isApproval(decision) {
			if decision.Verdict != policy.Allow || d.watchers.any() {
				d.publish(target, decision, r.client.Process)
			}
			return decision
		}
		outcome, settled := d.ask(target, r.client.Process)
		if outcome == prompts.Approved {
			return r.decide(d.Policy(), target)
		}
		if outcome == prompts.Refused {
			return policy.Decision{Reason: policy.ReasonUnlisted}
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return policy.Decision{Reason: policy.ReasonUnlisted}
		}
	}
}

func (r *relayed) mismatch(request relay.Request) policy.Decision {
	p := r.daemon.Policy()
	decision := p.NameMismatch()
	// What cannot be read could ask the proxy for the floor.
	if r.client.Proxy && request.Port == r.client.Original.Port() || !r.destinationStands(p) {
		decision.Verdict = policy.Deny
	}
	if decision.Verdict != policy.Allow {
		r.daemon.publish(r.target(request), decision, r.client.Process)
	}
	return decision
}

func (r *relayed) stands(request relay.Request) policy.Decision {
	p, target := r.daemon.Policy(), r.target(request)
	decision := r.decide(p, target)
	if !decision.Verdict.Passes() {
		decision.Verdict = policy.Deny // a cut asks nobody
		r.cut.Do(func() { r.daemon.publish(target, decision, r.client.Process) })
	}
	return decision
}

// destinationStands reports whether the address that the relay dialled is still open by some rule.
func (r *relayed) destinationStands(p *policy.Policy) bool {
	to := r.client.Original
	return r.daemon.grants.Opens(to) || p.Decide(policy.Target{Proto: policy.TCP, Addr: to.Addr(), Port: to.Port()}).Verdict.Passes()
}
