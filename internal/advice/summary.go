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
	maxSummarised = 1024 // attempts that a Summary tells apart
	maxShown      = 10   // those that it prints
)

// Summary gathers what was refused or audited during one command. It leaves out what the policy
// lists as quiet, and questions that a person then approved. The zero value is ready, for one
// goroutine at a time.
type Summary struct {
	rows                   []summaryRow
	index                  map[event.Event]int
	refused, audited, lost uint64
}

type summaryRow struct {
	event.Event
	asked     uint64 // the part of Count that an approval would take back
	isAllowed bool   // by now
}

// Add counts an event. Allowed ones are ignored.
func (s *Summary) Add(e event.Event) {
	switch {
	case e.Change.Action == event.Approve:
		s.approve(e.Change.Detail)
		return
	case e.Lost > 0 || e.Quiet || e.Verdict == policy.Allow:
		s.lost += e.Lost
		return
	case e.Refused():
		s.refused += e.Times()
	default:
		s.audited += e.Times()
	}
	key := Attempt(e)
	i, known := s.index[key]
	if !known {
		if i = len(s.rows); i == maxSummarised {
			return
		}
		if s.index == nil {
			s.index = map[event.Event]int{}
		}
		s.index[key], s.rows = i, append(s.rows, summaryRow{Event: e})
		s.rows[i].Count = 0
	}
	if s.rows[i].Count += e.Times(); e.Verdict == policy.Ask {
		s.rows[i].asked += e.Times()
	}
}

// Attempt is what one program's tries at one destination have in common.
func Attempt(e event.Event) event.Event {
	key := event.Event{Reason: e.Reason, Proto: e.Proto, Host: e.Host, Port: e.Port, Method: e.Method, Path: e.Path, Comm: e.Comm}
	if e.Host == "" {
		key.Addr = e.Addr // a name's addresses are one destination
	}
	return key
}

// approve takes back the questions about a rule.
func (s *Summary) approve(rule string) {
	for i := range s.rows {
		row := &s.rows[i]
		host, _ := row.Target().Rule()
		request, _ := row.Target().RequestRule()
		if host.String() == rule || row.Method != "" && request.String() == rule {
			s.takeBackQuestions(row)
		}
	}
}

func (s *Summary) takeBackQuestions(row *summaryRow) {
	s.refused, row.Count, row.asked = s.refused-row.asked, row.Count-row.asked, 0
}

// Settle takes note of what p, the policy at the end, has come to allow. Questions about that
// were answered by the edit, and refusals of it need no remedy.
func (s *Summary) Settle(p *policy.Policy) {
	p = p.WithPause(0)
	for i := range s.rows {
		if row := &s.rows[i]; PassesNow(p, row.Event) {
			row.isAllowed = true
			s.takeBackQuestions(row)
		}
	}
}

// Refused reports whether anything was refused. Events that were lost in a flood count as refused,
// unless the guard was seen to audit.
func (s *Summary) Refused() bool { return s.refused > 0 || s.lost > 0 && s.audited == 0 }

// Print writes the commonest attempts, each with its remedy; nothing if there were none.
func (s *Summary) Print(w io.Writer, at Aim) {
	if s.refused+s.audited+s.lost == 0 {
		return
	}
	rows := slices.DeleteFunc(slices.Clone(s.rows), func(row summaryRow) bool { return row.Count == 0 })
	slices.SortStableFunc(rows, func(a, b summaryRow) int { return cmp.Compare(b.Count, a.Count) })

	var text strings.Builder
	table, rest := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), s.refused+s.audited
	for _, e := range rows[:min(len(rows), maxShown)] {
		advice := annotated(e.Event, at.Remedy(e.Event))
		if e.isAllowed {
			advice = "# allowed since"
		}
		_, _ = fmt.Fprintf(table, "  %dx\t%s\t%s\t%s\t%s\t%s\n", e.Count, e.Reason, e.Proto, e.Destination(), printable.String(e.Comm), advice)
		rest -= e.Count
	}
	_ = table.Flush() // a strings.Builder never fails
	if rest > 0 {
		fmt.Fprintf(&text, "  and %d more; `%s report` lists them\n", rest, at.program())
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
		parts = append(parts, LostText(s.lost))
	}
	return strings.Join(parts, "; ")
}
