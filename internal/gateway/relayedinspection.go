//go:build linux

package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/policy"
)

// Inspection is what a guard reads requests with. It never changes: a change of policy makes a new one.
type Inspection struct {
	// Authority is nil until a policy inspects something.
	Authority *inspect.Authority
	Vault     *inspect.Vault
}

func (r *relayed) certificates() (*tls.Config, error) {
	authority := r.set.guard.Inspection().Authority
	if authority == nil {
		return nil, errors.New("the guard has no certificate authority")
	}
	return authority.ServerConfig(), nil
}

// examine decides on a request to an inspected host, whatever carried it.
func (r *relayed) examine(ctx context.Context, m *relay.Message) relay.Clearance {
	guard, request := r.set.guard, policy.Request{Target: r.target(m.Request), Query: m.Query, Header: m.Header}
	if r.set.successor.Load() != nil { // the policy here is no longer kept current
		if decision := r.decide(ctx, control.RelayStands, m.Request); !decision.Verdict.Passes() {
			return relay.Clearance{Why: decision.Reason.String()}
		}
	}
	if m.Proto == policy.TLS && r.trustSlot().Load() != r.client.PID {
		r.trustSlot().Store(r.client.PID)
	}
	secrets, err := guard.Inspection().Vault.For(request.Host, request.Port)
	if err != nil {
		r.report(request.Target, policy.Decision{Reason: policy.ReasonCredential})
		return relay.Clearance{Why: policy.ReasonCredential.String() + ": " + err.Error()}
	}
	ruling := r.rule(ctx, &request, m.Body)
	m.Header = request.Header
	c := relay.Clearance{
		Passes: ruling.Verdict.Passes(), Body: ruling.Body, Secrets: secrets, Observe: ruling.Observe, DropCookies: ruling.DropCookies,
	}
	if !c.Passes {
		c.Why = ruling.Reason.String() + ": " + ruling.Why
	}
	if frames := ruling.Frames; frames != nil {
		c.Frames = func(server io.Writer, client io.Reader) error {
			return frames(server, client, guard.Policy, func(message provider.Ruling) { r.report(request.Target, message.Decision) })
		}
	}
	return c
}

// rule has a request judged and reported. In watch mode it waits for a person's answer.
func (r *relayed) rule(ctx context.Context, request *policy.Request, body io.Reader) provider.Ruling {
	for answered := false; ; {
		ruling := r.requestJudge().Request(ctx, r.set.guard.Policy(), request, body)
		if ruling.Verdict != policy.Ask || answered {
			r.report(request.Target, ruling.Decision)
			return ruling
		}
		switch r.ask(ctx, request.Target) {
		case policy.Allow:
			answered = true
		case policy.Deny:
			return ruling
		}
	}
}

// trustSlot holds the client's PID if it has lately sent a request inside TLS, and so trusts the guard.
func (r *relayed) trustSlot() *atomic.Uint32 {
	return &r.set.trusting[int(r.client.PID)%len(r.set.trusting)]
}

func (r *relayed) reportFault(request relay.Request, fault relay.Fault) {
	t := r.target(request)
	e := event.Event{
		Reason: policy.ReasonCertificate, Proto: t.Proto, Host: t.Host, Addr: t.Addr, Port: t.Port, Method: t.Method, Path: t.Path,
		PID: r.client.PID, Comm: r.client.Comm, UID: r.client.UID,
	}
	switch fault {
	case relay.ClientLeft:
		if r.trustSlot().Load() == r.client.PID {
			return
		}
		fallthrough
	case relay.ClientDistrusts:
		e.Source = "client"
	case relay.ServerUnverified:
		e.Source = "server"
	case relay.Unreadable:
		e.Reason = policy.ReasonName
	}
	r.set.guard.Publish(e)
}
