//go:build linux

package gateway

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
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

	requestJudge func() *provider.Judge
}

// allowance is the last destination that was allowed. The next on a connection is nearly always the
// same. A policy with a deadline that has passed is another pointer, so the allowance lapses with it.
type allowance struct {
	policy   *policy.Policy
	request  relay.Request
	decision policy.Decision
}

func (g *Gateway) serveRelayed(conn net.Conn, client loader.Client) {
	r := &relayed{set: g.set, client: client}
	r.requestJudge = sync.OnceValue(func() *provider.Judge { return g.set.guard.Judge(client.UID) })
	way := route{gateway: g, source: client.Source, device: client.Device, mark: client.Mark}
	g.set.relay.Serve(conn, relay.Origin{
		Dest: client.Original, Proxy: client.Proxy, Inspected: client.Inspect, Route: way, Addresses: r.addresses, Dial: way.dial,
		Judge: func(ctx context.Context, request relay.Request) policy.Decision {
			return r.decide(ctx, control.RelayJudge, request)
		},
		Mismatch: func(request relay.Request) policy.Verdict {
			return r.decide(context.Background(), control.RelayMismatch, request).Verdict
		},
		Stands: func(request relay.Request) policy.Decision {
			return r.decide(context.Background(), control.RelayStands, request)
		},
		Count: r.count, Certificates: r.certificates, Examine: r.examine, Report: r.reportFault,
	})
}

// DecideForPredecessor decides for a connection that an earlier daemon still carries.
func (s *Set) DecideForPredecessor(ctx context.Context, q control.Relayed) policy.Decision {
	client := loader.Client{Original: q.Client.Original, Proxy: q.Client.Proxy, Inspect: q.Client.Inspect}
	client.PID, client.UID, client.Comm = q.Client.PID, q.Client.UID, q.Client.Comm
	return (&relayed{set: s, client: client}).decide(ctx, q.Question, relay.Request(q.Request))
}

func (r *relayed) decide(ctx context.Context, question control.RelayQuestion, request relay.Request) policy.Decision {
	if successor := r.set.successor.Load(); successor != nil {
		c := r.client
		return (*successor)(ctx, control.Relayed{
			Question: question, Request: control.RelayedRequest(request),
			Client: control.RelayedClient{PID: c.PID, UID: c.UID, Comm: c.Comm, Original: c.Original, Proxy: c.Proxy, Inspect: c.Inspect},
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

func (r *relayed) connection() policy.Connection {
	return policy.Connection{To: r.client.Original, Proxy: r.client.Proxy, Granted: r.set.guard.Opens(r.client.Original)}
}

// host is where a request goes, without what it asks there.
func (r *relayed) host(request relay.Request) policy.Target {
	return policy.Connection{To: r.client.Original, Proxy: r.client.Proxy}.Target(request.Proto, request.Host, request.Port)
}

func (r *relayed) target(request relay.Request) policy.Target {
	t := r.host(request)
	t.Method, t.Path, t.HasBody, t.Upgrade = request.Method, request.Path, request.HasBody, request.Upgrade
	return t
}

// decideHost also says whether the relay must read the requests to the host.
func (r *relayed) decideHost(p *policy.Policy, host policy.Target) policy.Decision {
	decision := p.DecideRelayed(r.connection(), host)
	// A hello for another name at an inspected name's address could carry requests for that name.
	isNeighbour := r.hasInspectedAddress(host) && !p.IsOpaque(host.Host, host.Port)
	decision.Check.Inspect = decision.Check.Inspect || isNeighbour || decision.Verdict == policy.Audit && p.Inspects(host.Host, host.Port)
	return decision
}

// hasInspectedAddress reports whether host is a hello that the kernel would have checked itself, but
// for an inspected name at the same address.
func (r *relayed) hasInspectedAddress(host policy.Target) bool {
	return r.client.Inspect && !r.client.Proxy && host.Proto == policy.TLS && host.Host != ""
}

func (r *relayed) judge(ctx context.Context, request relay.Request) policy.Decision {
	guard := r.set.guard
	if last := r.allowed.Load(); last != nil && last.policy == guard.Policy() && last.request == request && !guard.Watched() {
		return last.decision
	}
	host := r.host(request)
	for {
		p := guard.Policy()
		decision := r.decideHost(p, host)
		if decision.Verdict.Passes() && r.hasInspectedAddress(host) && !guard.Has(host.Host, host.Addr) {
			mismatch := p.NameMismatch()
			decision.Verdict, decision.Reason, decision.Rule = mismatch.Verdict, mismatch.Reason, nil
		}
		if decision.Verdict == policy.Allow && !decision.NeedsPerson() {
			r.allowed.Store(&allowance{p, request, decision})
		}
		// Without the proxy, the person was asked at the lookup.
		if !r.client.Proxy || !decision.NeedsPerson() {
			r.report(host, decision)
			return decision
		}
		switch r.ask(ctx, host) {
		case policy.Allow:
			return r.decideHost(guard.Policy(), host)
		case policy.Deny:
			return policy.Decision{}
		}
	}
}

// ask puts a target to a person. It returns Ask, after waiting, when it is time to decide again.
func (r *relayed) ask(ctx context.Context, target policy.Target) policy.Verdict {
	verdict, settled := r.set.guard.Ask(target, r.client.Process)
	if verdict != policy.Ask {
		return verdict
	}
	select {
	case <-settled:
		return policy.Ask
	case <-ctx.Done():
		return policy.Deny
	}
}

func (r *relayed) report(target policy.Target, decision policy.Decision) {
	if decision.Verdict != policy.Allow || r.set.guard.Watched() {
		r.set.guard.Report(target, decision, r.client.Process)
	}
}

func (r *relayed) judgeUnreadable(request relay.Request) policy.Decision {
	p := r.set.guard.Policy()
	decision := p.DecideUnreadable(r.connection(), request.Port)
	// In audit and off mode too, an unchecked name would go round an inspected host's deny rules.
	if !p.Paused() && (r.client.Inspect || p.Inspects(r.host(request).Host, request.Port)) {
		decision.Verdict = policy.Deny
	}
	if decision.Verdict != policy.Allow {
		r.report(r.target(request), decision)
	}
	return decision
}

// judgeAgain takes a second look at a request that passed. It asks nobody.
func (r *relayed) judgeAgain(request relay.Request) policy.Decision {
	p, target := r.set.guard.Policy(), r.target(request)
	decision := r.decideHost(p, r.host(request))
	if decision.Verdict.Passes() && target.IsRequest() && decision.Check.Inspect {
		decision = p.Decide(target)
	}
	if decision.Verdict.Passes() && request.Server.IsValid() && !r.mayDial(p, request, request.Server) {
		decision = policy.Decision{Reason: policy.ReasonDeny}
	}
	if !decision.Verdict.Passes() {
		decision.Verdict = policy.Deny
		r.cut.Do(func() { r.report(target, decision) })
	}
	return decision
}

// server is what the relay dials for a request: its host, or the proxy.
func (r *relayed) server(p *policy.Policy, request relay.Request) policy.Target {
	if r.client.Proxy && p.Proxy != nil {
		return policy.Target{Proto: policy.TCP, Host: p.Proxy.Pattern.Base, Port: r.client.Original.Port()}
	}
	return r.host(request)
}

func (r *relayed) mayDial(p *policy.Policy, request relay.Request, addr netip.Addr) bool {
	server := r.server(p, request)
	server.Addr = addr
	decision := p.Decide(server)
	return decision.Verdict.Passes() && decision.Check.Proxy == r.client.Proxy
}

func (r *relayed) addresses(request relay.Request) []netip.Addr {
	p, original := r.set.guard.Policy(), r.client.Original.Addr()
	name := r.server(p, request).Host
	addrs := r.set.guard.Addresses(name)
	if !slices.Contains(addrs, original) && r.set.guard.Has(name, original) { // only the newest are listed
		addrs = append(addrs, original)
	}
	return slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return !r.mayDial(p, request, addr) })
}

func (r *relayed) count(request relay.Request, traffic event.Traffic) {
	host := r.host(request)
	r.set.guard.Publish(event.Event{Proto: host.Proto, Host: host.Host, Addr: host.Addr, Port: host.Port, Comm: r.client.Comm, Traffic: traffic})
}
