//go:build linux

package daemon

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

func (d *Daemon) publish(target policy.Target, decision policy.Decision, who loader.Process) {
	d.publishAt(time.Time{}, target, decision, who)
}

func (d *Daemon) publishAt(at time.Time, target policy.Target, decision policy.Decision, who loader.Process) {
	e := event.Event{
		Time: at, Cgroup: d.entry.Name, Verdict: decision.Verdict, Reason: decision.Reason, Proto: target.Proto,
		Host: target.Host, Addr: target.Addr, Port: target.Port, PID: who.PID, Comm: who.Comm, UID: who.UID,
	}
	if decision.Rule != nil {
		e.Rule, e.Source = decision.Rule.String(), decision.Rule.Source.String()
	}
	d.hub.Publish(e)
}

func (d *Daemon) readReports(reports *loader.EventReader) {
	defer d.countLost()
	for {
		report, err := reports.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				d.warn(err)
			}
			return
		}
		if report.NewNamespace {
			d.visit(int(report.PID), netns.Linked)
			continue
		}
		d.announce(report)
		if report.Cut {
			d.destroy(d.outposts.byCookie(report.Netns), report.Socket)
		}
	}
}

// announce turns a report into an event. The kernel knows addresses and a coarse reason: the
// grants add the host's name, and the policy its rule.
func (d *Daemon) announce(report loader.Event) {
	target := d.targetIn(report)
	decision := policy.Decision{Verdict: report.Verdict, Reason: report.Reason}
	if finer := d.Policy().Decide(target); refines(finer, decision) && !report.Inbound {
		decision.Reason, decision.Rule = finer.Reason, finer.Rule
	}
	if decision.Verdict == policy.Ask {
		// A connect cannot be held, so the answer serves the next try. A cut asks nobody.
		if rule, nameable := target.Rule(); nameable && !report.Cut && decision.Reason != policy.ReasonProtocol {
			d.board.Ask(rule, report.PID, report.Comm)
		} else {
			decision.Verdict = policy.Deny
		}
	}
	d.publishAt(boottime.Wall(report.Time), target, decision, report.Process)
}

// refines reports whether finer tells more of the same finding.
func refines(finer, coarse policy.Decision) bool {
	if finer.Verdict != coarse.Verdict {
		return false
	}
	return finer.Reason == coarse.Reason || finer.Step < policy.StepPrivate && coarse.Reason == policy.ReasonName ||
		coarse.Reason == policy.ReasonUnlisted && finer.Step != policy.StepPrivate
}

func (d *Daemon) targetIn(report loader.Event) policy.Target {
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
		target.Host = d.grants.Name(target.Addr)
	}
	return target
}

// countLost reports the events that found the ring buffer full. Some may have asked for a
// connection to be ended.
func (d *Daemon) countLost() {
	lost, err := d.kernel.TakeLost()
	d.warn(err)
	if lost > 0 {
		d.hub.Lose(lost)
		d.revoke()
	}
}

// watchers counts the readers of allowed connections. Without one, those make no events.
type watchers struct {
	mu    sync.Mutex // orders the count with the kernel's switch
	count atomic.Int32
}

func (w *watchers) any() bool { return w.count.Load() > 0 }

// Follow implements control.Handler.
func (d *Daemon) Follow(all bool) (*event.Subscription, func()) {
	events := d.hub.Subscribe(all)
	d.syncHistory() // which is where a reader finds what came before
	if !all {
		return events, events.Close
	}
	adjust := func(by int32) {
		d.watchers.mu.Lock()
		defer d.watchers.mu.Unlock()
		d.warn(d.kernel.ReportAllowed(d.watchers.count.Add(by) > 0))
	}
	adjust(1)
	return events, func() {
		adjust(-1)
		events.Close()
	}
}
