package advice

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/egressd/egressd/internal/event"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

const (
	maxSummarised = 1024 // destinations that a Summary counts one by one
	maxShown      = 10   // destinations that it prints
)

// Summary gathers what was refused or audited during one command. The zero value is ready,
// for one goroutine at a time.
type Summary struct {
	rows                   []event.Event
	index                  map[event.Event]int
	refused, audited, lost uint64
}

// Add counts an event. Allowed ones are ignored.
func (s *Summary) Add(e event.Event) {
	switch {
	case e.Lost > 0:
		s.lost += e.Lost
		return
	case e.Refused():
		s.refused += e.Times()
	case e.Verdict == policy.Audit:
		s.audited += e.Times()
	default:
		return
	}
	key := event.Event{Reason: e.Reason, Proto: e.Proto, Host: e.Host, Port: e.Port}
	if e.Host == "" {
		key.Addr = e.Addr // a name's addresses are one destination
	}
	if i, known := s.index[key]; known {
		s.rows[i].Count += e.Times()
	} else if len(s.rows) < maxSummarised {
		if s.index == nil {
			s.index = map[event.Event]int{}
		}
		e.Count = e.Times()
		s.index[key], s.rows = len(s.rows), append(s.rows, e)
	}
}

// Print writes the commonest destinations, each with its remedy; nothing if there were none.
func (s *Summary) Print(w io.Writer, at Aim) {
	if s.refused+s.audited+s.lost == 0 {
		return
	}
	rows := slices.Clone(s.rows)
	slices.SortStableFunc(rows, func(a, b event.Event) int { return cmp.Compare(b.Count, a.Count) })

	var text strings.Builder
	table, rest := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), s.refused+s.audited
	for _, e := range rows[:min(len(rows), maxShown)] {
		_, _ = fmt.Fprintf(table, "  %dx\t%s\t%s\t%s\t%s\t%s\n",
			e.Count, e.Reason, e.Proto, e.Destination(), printable.String(e.Comm), annotated(e, at.Remedy(e)))
		rest -= e.Count
	}
	_ = table.Flush() // a strings.Builder never fails
	if rest > 0 {
		fmt.Fprintf(&text, "  and %d more; `sudo egressd suggest` lists them\n", rest)
	}
	lines := []string{"egressd: " + s.headline()}
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	_, _ = fmt.Fprintln(w, strings.Join(lines, "\n"))
}

func (s *Summary) headline() string {
	var parts []string
	if s.refused > 0 {
		parts = append(parts, "refused "+printable.Plural(s.refused, "attempt"))
	}
	if s.audited > 0 {
		parts = append(parts, "audited "+printable.Plural(s.audited, "attempt")+" that lock mode would refuse")
	}
	if s.lost > 0 {
		parts = append(parts, lostText(s.lost))
	}
	return strings.Join(parts, "; ")
}
