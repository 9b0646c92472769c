//go:build linux

package guard

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice/suggest"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// record is the guard's history.
type record struct {
	events *event.Subscription // nil if none is kept
}

// startRecord starts the history. A guard that cannot keep one still guards.
func (g *Guard) startRecord() {
	if g.options.NoHistory {
		return
	}
	if err := os.MkdirAll(history.Root, 0o750); err == nil {
		_ = registry.ShareWithReaders(history.Root, 0o750)
	}
	events := g.options.Hub.Subscribe(false)
	g.record.events = events
	g.background(events.Close, func() { g.warn(history.Record(history.Path(g.entry.Name), events)) })
}

// publish makes an event of a decision. A zero time is now.
func (g *Guard) publish(at time.Time, target policy.Target, decision policy.Decision, who loader.Process) {
	e := event.Event{
		Time: at, Verdict: decision.Verdict, Reason: decision.Reason, Proto: target.Proto,
		Host: target.Host, Addr: target.Addr, Port: target.Port, Method: target.Method, Path: target.Path,
		PID: who.PID, Comm: who.Comm, UID: who.UID,
	}
	if decision.Rule != nil {
		e.Rule, e.Source = decision.Rule.String(), decision.Rule.Source.String()
	}
	g.publishEvent(e)
}

// publishEvent is the way of every event of this guard.
func (g *Guard) publishEvent(e event.Event) {
	e.Cgroup, e.Guard = g.entry.Name, g.options.Name
	g.options.Hub.Publish(e)
}

// recordChange keeps what a change did, a line each, and who made it.
func (g *Guard) recordChange(action event.Action, lines []string, by string) {
	for _, line := range lines {
		g.publishEvent(event.Changed(action, line, by))
	}
}

// syncHistory waits, though not long under a flood, until the history holds all that has happened.
func (g *Guard) syncHistory() {
	g.countLost()
	g.options.Hub.Flush()
	for deadline := time.Now().Add(time.Second / 4); g.record.events != nil && !g.record.events.CaughtUp() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Suggest is the function of that name, for the policy in force.
func (g *Guard) Suggest(since time.Time) ([]string, error) {
	var text strings.Builder
	g.syncHistory()
	err := Suggest(&text, g.entry, since, g.desired().loaded)
	return []string{text.String()}, err
}

// ProbeName is the program in the events that doctor causes, from which nothing is to be learnt.
const ProbeName = "egressd-doctor"

// Suggest writes a policy that adds to loaded's own rules what a guard's history shows it to lack.
func Suggest(w io.Writer, guard registry.Entry, since time.Time, loaded config.Loaded) error {
	var builder suggest.Builder
	err := history.Read(history.Path(guard.Name), since, func(e event.Event) error {
		if e.Comm != ProbeName && (!guard.IsRun() || guard.Name == cgroup.RunPrefix || e.Cgroup == guard.Name) {
			builder.Add(e)
		}
		return nil
	})
	if err != nil {
		return err
	}
	own, err := policy.New(without(loaded.Layers, func(layer policy.Layer) bool { return layer.Managed })...)
	if err != nil {
		return err
	}
	return builder.Write(w, &own.Layer)
}
