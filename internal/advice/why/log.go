// Package why tells an agent what its guard has refused. The answer travels as DNS, since the
// guard's resolver is the one way to the daemon that every process in a guard has, in a
// container too, and it needs no privilege.
package why

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Name is the name whose TXT records are the answer. RFC 6761 reserves "invalid", so no other
// server has it.
const Name = "why.egressd.invalid"

const (
	// greeting is the first record, so that a guard with no refusals can be told from no guard.
	greeting = "egressd"
	// maxRefusals bounds both a guard's memory and what a model has to read.
	maxRefusals = 10
)

// Log holds a guard's latest refusals. The zero value is ready.
type Log struct {
	mu     sync.Mutex
	latest []event.Event // newest first
}

// Add keeps e, unless it passed, is quiet, or was a probe of doctor's.
func (l *Log) Add(e event.Event) {
	if !e.Refused() || e.Quiet || e.Comm == event.ProbeName {
		return
	}
	e = e.Complete()
	attempt := advice.Attempt(e)
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.latest, func(old event.Event) bool { return advice.Attempt(old) == attempt }); i >= 0 {
		e.Count += l.latest[i].Count
		l.latest = slices.Delete(l.latest, i, i+1)
	}
	l.latest = slices.Insert(l.latest[:min(len(l.latest), maxRefusals-1)], 0, e)
}

// Records returns the text of each TXT record: a greeting, and then the time and a sentence for
// each refusal that p has not come to allow.
func (l *Log) Records(p *policy.Policy, at advice.Aim) []string {
	l.mu.Lock()
	latest := slices.Clone(l.latest)
	l.mu.Unlock()
	records := []string{greeting}
	for _, e := range latest {
		if !advice.PassesNow(p, e) {
			records = append(records, e.Time.UTC().Format(time.RFC3339Nano)+" "+sentence(e, at))
		}
	}
	return records
}

var causes = map[policy.Reason]string{
	policy.ReasonUnlisted: "it is not on the list of allowed hosts",
	policy.ReasonPort:     "the host is allowed, but not on that port",
	policy.ReasonProtocol: "that protocol is not allowed",
	policy.ReasonName:     "the connection did not name an allowed host",
	policy.ReasonDeny:     "a deny rule matches",
	policy.ReasonInbound:  "other machines may not connect to that port",
	policy.ReasonMethod:   "that method is not allowed there",
	policy.ReasonPath:     "that path is not allowed",
}

func sentence(e event.Event, at advice.Aim) string {
	text := fmt.Sprintf("%s, from %s, %s: ", e.Destination(), printable.String(cmp.Or(e.Comm, "a program")), printable.Plural(e.Count, "attempt"))
	if cause, note := causes[e.Reason], printable.String(advice.Note(e)); cause != "" && note != "" {
		text += cause + " (" + note + ")."
	} else {
		text += cmp.Or(cause, note, e.Reason.String()) + "."
	}
	if e.Verdict == policy.Ask {
		text += " The user was asked, and answers with `egressd ask`."
	}
	if remedy := at.Remedy(e); remedy != "" {
		text += " To allow it: " + remedy
	}
	return text
}
