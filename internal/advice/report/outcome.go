package report

import (
	"context"
	"io"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// outcomeRows bounds the memory that a flood can take from a run.
const outcomeRows = 10_000

// Outcome is what became of one command's traffic.
type Outcome struct {
	summary advice.Summary
	report  Report
}

func newOutcome() *Outcome { return &Outcome{report: Report{By: ByHost, Limit: outcomeRows}} }

// Watch gathers the hub's events, and needs no disk. Call it before the guard starts, and call the
// function that it returns once the guard has closed.
func Watch(hub *event.Hub) (finish func() *Outcome) {
	o, events, done := newOutcome(), hub.SubscribeRecord(), make(chan struct{})
	go func() {
		defer close(done)
		for e, err := events.Next(context.Background()); err == nil; e, err = events.Next(context.Background()) {
			o.add(e)
		}
	}()
	return func() *Outcome {
		events.Close()
		<-done
		return o
	}
}

func (o *Outcome) add(e event.Event) {
	o.summary.Add(e)
	o.report.Add(e)
}

// Settle takes note of what p, the guard's policy at the end, has come to allow.
func (o *Outcome) Settle(p *policy.Policy) { o.summary.Settle(p) }

// Refused reports whether anything was refused, besides what is quiet or was then approved.
func (o *Outcome) Refused() bool { return o.summary.Refused() }

// PrintSummary writes the commonest refusals with their remedies; nothing if there were none.
func (o *Outcome) PrintSummary(w io.Writer, at advice.Aim) { o.summary.Print(w, at) }

// WriteReport writes one JSON line for each host and port.
func (o *Outcome) WriteReport(w io.Writer) error { return o.report.WriteJSON(w) }
