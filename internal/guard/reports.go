//go:build linux

package guard

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// follow hands each event of a ring buffer to take until the guard stops, and then those that remain.
// It takes ownership of the reader.
func follow[T any](g *Guard, reader *loader.Reader[T], take func(T)) {
	g.later(func() { reader.Close() })
	g.background(func() { g.warn(reader.Drain()) }, func() {
		for event, err := reader.Next(); !errors.Is(err, io.EOF); event, err = reader.Next() {
			if g.warn(err); err == nil {
				take(event)
			}
		}
	})
}

func (g *Guard) takeReport(report loader.Event) {
	if report.NewNamespace {
		_, err := g.gateways.Serve(int(report.PID), netns.Linked)
		g.warn(err)
		return
	}
	if g.announce(report); report.Cut {
		g.destroy(g.gateways.In(report.Netns), report.Socket)
	}
}

// announce turns a report into an event. The kernel knows addresses and a coarse reason: the
// grants add the host's name, and the policy its rule.
func (g *Guard) announce(report loader.Event) {
	target := g.targetIn(report)
	decision := policy.Decision{Verdict: report.Verdict, Reason: report.Reason}
	if !report.Inbound {
		decision = g.Policy().Refine(target, decision)
	}
	if decision.Verdict == policy.Ask {
		// A connect cannot be held, so the answer serves the next try. A cut asks nobody.
		if rule, nameable := target.Rule(); nameable && !report.Cut && decision.Reason != policy.ReasonProtocol && !g.Policy().IsQuiet(target) {
			g.prompts.Ask(rule, report.PID, report.Comm)
		} else {
			decision.Verdict = policy.Deny
		}
	}
	e := eventOf(boottime.Wall(report.Time), target, decision, report.Process)
	if report.Reason == policy.ReasonName && report.Name == "" {
		e.Host, e.Nameless = g.grants.Name(target.Addr), true
	}
	g.publishEvent(e)
}

func (g *Guard) targetIn(report loader.Event) policy.Target {
	target := policy.Target{Proto: report.Proto, Host: report.Name}
	if report.Proto == policy.Unix {
		return target
	}
	if peer := report.Socket.Peer; peer.Port() != 0 || !peer.Addr().IsUnspecified() {
		target.Addr, target.Port = peer.Addr(), peer.Port()
	}
	switch {
	case report.Inbound:
		target.Port = report.Socket.Local.Port()
	case target.Host == "" && report.Reason != policy.ReasonName:
		target.Host = g.grants.Name(target.Addr)
	}
	return target
}

// countLost reports the events that found the ring buffer full. Some may have asked for a
// connection to be ended.
func (g *Guard) countLost() {
	lost, err := g.kernel.TakeLost()
	g.warn(err)
	if lost > 0 {
		g.options.Hub.Lose(lost)
		g.chores.revoke.request()
	}
}

// watchers counts the readers of allowed connections. Without one, those make no events.
type watchers struct {
	mu    sync.Mutex // orders the count with the kernel's switch
	count atomic.Int32
}

func (w *watchers) any() bool { return w.count.Load() > 0 }

// Follow subscribes to events until the returned function is called; with all, to allowed ones too.
func (g *Guard) Follow(all bool) (*event.Subscription, func()) {
	events := g.options.Hub.Subscribe(all)
	g.syncHistory() // which is where a reader finds what came before
	if !all {
		return events, events.Close
	}
	adjust := func(by int32) {
		g.watchers.mu.Lock()
		defer g.watchers.mu.Unlock()
		g.warn(g.kernel.ReportAllowed(g.watchers.count.Add(by) > 0))
	}
	adjust(1)
	return events, func() {
		adjust(-1)
		events.Close()
	}
}
