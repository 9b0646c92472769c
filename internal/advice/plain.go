package advice

import (
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
)

// plainLine has columns of a fixed width, as a tail cannot look ahead. guard may be "".
func plainLine(e event.Event, guard, remedy string, p palette) string {
	if e.Lost > 0 {
		return p.paint(yellow, LostText(e.Lost))
	}
	start := p.paint(faint, e.Time.Local().Format(TimeLayout))
	if guard != "" {
		start += fmt.Sprintf("  %-12s", printable.String(guard))
	}
	if e.IsChange() {
		return start + "  " + p.paint(cyan, ChangeText(e.Change))
	}
	program, reason, last := printable.String(e.Comm), e.Reason.String(), annotated(e, remedy)
	if e.PID != 0 {
		program += fmt.Sprintf("[%d]", e.PID)
	}
	if e.Count > 1 {
		program += fmt.Sprintf(" x%d", e.Count)
	}
	if t := e.Traffic; e.IsTraffic() {
		reason = "traffic"
		last = fmt.Sprintf("%s, sent %s, received %s", printable.Plural(t.Connections, "connection"), Bytes(t.Sent), Bytes(t.Received))
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %s  %-11s  %-5s  %s  %-20s  %s",
		start, p.paint(verdictColours[e.Verdict], fmt.Sprintf("%-5s", e.Verdict)), reason, e.Proto,
		p.paint(bold, fmt.Sprintf("%-38s", e.Destination())), program, p.paint(faint, last)))
}

// TimeLayout is how times are shown to people.
const TimeLayout = "Jan 02 15:04:05"

// LostText says that n events are missing.
func LostText(n uint64) string {
	return "lost " + printable.Plural(n, "event") + " that came faster than they could be read"
}

// ChangeText says who changed what, escaped for people to read.
func ChangeText(c event.Change) string {
	return printable.String(strings.TrimSuffix(fmt.Sprintf("%s by %s: %s", c.Action, c.By, c.Detail), ": "))
}

// Bytes spells an amount in decimal units, such as "1.5 MB".
func Bytes(n uint64) string {
	if n < 1000 {
		return fmt.Sprintf("%d B", n)
	}
	amount, units := float64(n)/1000, "kMGTPE"
	for ; amount >= 999.95; units = units[1:] {
		amount /= 1000
	}
	return fmt.Sprintf("%.1f %cB", amount, units[0])
}

// annotated is the remedy, with what else the reader should know as a shell comment.
func annotated(e event.Event, remedy string) string {
	note := Note(e)
	if remedy != "" && e.Rule != "" {
		note = strings.TrimPrefix(note, e.Rule+" from ") // the remedy names the rule
	}
	if note == "" {
		return remedy
	}
	return strings.TrimSpace(remedy + "  # " + printable.String(note))
}
