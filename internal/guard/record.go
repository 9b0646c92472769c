//go:build linux

package guard

import (
	"cmp"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/advice/suggest"
	"github.com/egressd/egressd/internal/advice/why"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// record is what becomes of the guard's events, besides the hub.
type record struct {
	owner    history.Guard
	aim      advice.Aim        // of the remedies that the agent is told
	recorder *history.Recorder // nil if no history is kept
	refusals why.Log
	meter    atomic.Pointer[sockets.Meter] // set once the guard serves all its namespaces
}

// startRecord starts the journal and the history. A guard that cannot keep those still guards.
func (g *Guard) startRecord() {
	owner, _ := g.entry.Owner()
	g.record.owner = history.Guard{
		Cgroup: g.entry.Name, Name: cmp.Or(g.options.Name, owner.Name), UID: owner.UID, Project: owner.Project,
		Started: time.Now(), Flags: g.desired().sources.Flags(),
	}
	// What works while a guard runs is a change to its project's list, or else to the guard itself.
	g.record.aim = advice.Aim{Guard: owner.Project == "", Project: owner.Project, Member: registry.IsMember(owner.UID)}
	g.later(advice.Journal(g.options.Hub, !g.entry.IsRun()))
	if g.options.NoHistory {
		return
	}
	if err := os.MkdirAll(history.Root, 0o750); err == nil {
		_ = registry.ShareWithReaders(history.Root, 0o750)
	}
	g.record.recorder = history.Keep(g.record.owner.In(history.Root), g.options.Hub, g.warn)
	g.later(g.record.recorder.Close)
}

// publish makes an event of a decision. A zero time is now.
func (g *Guard) publish(at time.Time, target policy.Target, decision policy.Decision, who loader.Process) {
	g.publishEvent(eventOf(at, target, decision, who))
}

func eventOf(at time.Time, target policy.Target, decision policy.Decision, who loader.Process) event.Event {
	e := event.Event{
		Time: at, Verdict: decision.Verdict, Reason: decision.Reason, Proto: target.Proto,
		Host: target.Host, Addr: target.Addr, Port: target.Port, Method: target.Method, Path: target.Path,
		Upgrade: target.Upgrade || target.HasBody && (policy.Target{Method: target.Method}).Reads(),
		PID:     who.PID, Comm: who.Comm, UID: who.UID,
	}
	if decision.Rule != nil {
		e.Rule, e.Source = decision.Rule.String(), decision.Rule.Source.String()
	}
	return e
}

// publishEvent is the way of every event of this guard.
func (g *Guard) publishEvent(e event.Event) {
	e.Cgroup, e.Guard = g.entry.Name, g.record.owner.Name
	e = advice.Annotate(g.Policy(), e)
	e.ForeignPolicy = e.Verdict != policy.Allow && g.desired().loaded.Foreign
	g.record.refusals.Add(e)
	g.options.Hub.Publish(e)
}

// recordChange keeps what a change did, a line each, and who made it.
func (g *Guard) recordChange(action event.Action, lines []string, by string) {
	if g.record.recorder != nil {
		g.record.recorder.SetFlags(g.desired().sources.Flags()) // an edit can take one away
	}
	for _, line := range lines {
		g.publishEvent(event.Changed(action, line, by))
	}
}

// tellWhy returns the texts with which the guard's resolver answers for why.Name.
func (g *Guard) tellWhy() []string { return g.record.refusals.Records(g.Policy(), g.record.aim) }

// syncHistory waits, though not long under a flood, until the history holds all that has happened.
func (g *Guard) syncHistory() {
	g.countLost()
	awaitAtMost(g.chores.takeTraffic.request(), meterPatience)
	if g.record.recorder != nil {
		g.record.recorder.Sync()
	}
}

// Suggest returns a policy that adds to the rules in force what the history since then shows
// them to lack. It serves where the policy's file cannot.
func (g *Guard) Suggest(since time.Time) ([]string, error) {
	g.syncHistory()
	var builder suggest.Builder
	if err := builder.Read(g.record.owner.In(history.Root), history.Window{Since: since}); err != nil {
		return nil, err
	}
	base, err := suggest.Rewritten(g.desired().loaded.Layers)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	err = builder.Print(&text, base)
	return []string{text.String()}, err
}
