package advice

import (
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/event"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// plainLine has columns of a fixed width, as a tail cannot look ahead.
func plainLine(e event.Event, remedy string, p palette) string {
	if e.Lost > 0 {
		return p.paint(yellow, lostText(e.Lost))
	}
	program := printable.String(e.Comm)
	if e.PID != 0 {
		program += fmt.Sprintf("[%d]", e.PID)
	}
	if e.Count > 1 {
		program += fmt.Sprintf(" x%d", e.Count)
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %s  %-11s  %-5s  %s  %-20s  %s",
		p.paint(faint, e.Time.Local().Format("Jan 02 15:04:05")),
		p.paint(verdictColours[e.Verdict], fmt.Sprintf("%-5s", e.Verdict)), e.Reason, e.Proto,
		p.paint(bold, fmt.Sprintf("%-38s", e.Destination())), program, p.paint(faint, annotated(e, remedy))))
}

func lostText(n uint64) string {
	return "lost " + printable.Plural(n, "event") + " that came faster than they could be read"
}

// annotated is the remedy, with what else the reader should know as a shell comment.
func annotated(e event.Event, remedy string) string {
	note := Note(e)
	if note == "" {
		return remedy
	}
	return strings.TrimSpace(remedy + "  # " + printable.String(note))
}

// Note says what a person should know about an event besides its remedy, or "". It is not escaped.
func Note(e event.Event) string {
	switch {
	case e.Rule != "" && (e.Verdict == policy.Allow || e.Reason == policy.ReasonDeny):
		if isPasteable(e.Rule) && Remedy(e) != "" {
			return e.Source
		}
		return strings.TrimSuffix(e.Rule+" from "+e.Source, " from ")
	case e.Verdict == policy.Allow || e.Reason == policy.ReasonFloor || e.Reason == policy.ReasonInbound:
		return ""
	case e.Reason == policy.ReasonUnixSocket:
		return "that opens a way out: the service acts for the agent outside the guard"
	case e.Reason == policy.ReasonName && e.Host == "":
		return "no name could be read; a tcp:// rule skips the name check"
	case e.IsQUIC() && e.Reason == policy.ReasonProtocol:
		return "likely QUIC, which falls back to TCP with no rule"
	case e.Target().Host == ModuleStore:
		return "some large Go modules come from here, but it takes uploads from any account"
	}
	return ""
}

// ModuleStore takes uploads and is in no preset, though Go builds need it now and then.
const ModuleStore = "storage.googleapis.com"
