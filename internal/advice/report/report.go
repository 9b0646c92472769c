// Package report sums up what guards reached and what they refused.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// By is what a report's rows stand for.
type By string

// The groupings.
const (
	ByHost    By = "host"
	ByProgram By = "program"
	ByGuard   By = "guard"
)

// ParseBy reads a grouping's name, in any letter case.
func ParseBy(text string) (By, error) {
	by := By(strings.ToLower(strings.TrimSpace(text)))
	if by != ByHost && by != ByProgram && by != ByGuard {
		return "", fmt.Errorf("cannot report by %q: use host, program or guard", text)
	}
	return by, nil
}

// maxRelated is how many programs, or hosts, a row names.
const maxRelated = 8

// Report gathers events into rows, for one goroutine at a time.
type Report struct {
	By By
	// Limit, unless it is zero, bounds the rows that refusals make, and apart from them the rows
	// that traffic makes. The rest are summed in one row with no name.
	Limit int

	rows    map[key]*row
	made    [event.Kinds]int
	changes []event.Event
	lost    uint64
}

type key struct {
	name    string // a host, an address, a program or a guard
	port    uint16
	inbound bool
}

type row struct {
	key
	event.Traffic
	refused, audited uint64
	first, last      time.Time
	related          []string // the programs of a host; the hosts of a program or a guard
}

// Add counts an event.
func (r *Report) Add(e event.Event) {
	switch {
	case e.Lost > 0:
		r.lost += e.Lost
		return
	case e.IsChange():
		r.changes = append(r.changes, e)
		return
	case e.Verdict == policy.Allow && !e.IsTraffic():
		return // its connection is in a sum of traffic
	}
	k, related := r.keyOf(e)
	if r.rows[k] == nil {
		if r.made[e.Kind()]++; r.Limit > 0 && r.made[e.Kind()] > r.Limit {
			k = key{}
		}
	}
	one := row{key: k, Traffic: e.Traffic, first: e.Start(), last: e.Time, related: []string{related}}
	if e.Refused() {
		one.refused = e.Times()
	} else if e.Verdict == policy.Audit {
		one.audited = e.Times()
	}
	r.addRow(one)
}

func (r *Report) keyOf(e event.Event) (k key, related string) {
	host := e.Host
	if host == "" && e.Addr.IsValid() {
		host = policy.FoldAddr(e.Addr).String()
	}
	switch r.By {
	case ByProgram:
		return key{name: e.Comm}, host
	case ByGuard:
		return key{name: cmp.Or(e.Guard, e.Cgroup)}, host
	default:
		return key{host, e.Port, e.Reason == policy.ReasonInbound}, e.Comm
	}
}

func (r *Report) addRow(more row) {
	sum := r.rows[more.key]
	if sum == nil {
		if r.rows == nil {
			r.rows = map[key]*row{}
		}
		sum = &row{key: more.key, first: more.first}
		r.rows[more.key] = sum
	}
	sum.Add(more.Traffic)
	sum.refused += more.refused
	sum.audited += more.audited
	if more.first.Before(sum.first) {
		sum.first = more.first
	}
	if more.last.After(sum.last) {
		sum.last = more.last
	}
	for _, name := range more.related {
		if name != "" && len(sum.related) < maxRelated && !slices.Contains(sum.related, name) {
			sum.related = append(sum.related, name)
		}
	}
}

// Merge adds a report with the same grouping.
func (r *Report) Merge(other *Report) {
	for _, more := range other.rows {
		r.addRow(*more)
	}
	r.changes, r.lost = append(r.changes, other.changes...), r.lost+other.lost
}

// Lost is the number of events that the rows lack.
func (r *Report) Lost() uint64 { return r.lost }

// sorted puts first what sent most, since an upload is what a reader looks for.
func (r *Report) sorted() []*row {
	return slices.SortedFunc(maps.Values(r.rows), func(a, b *row) int {
		return cmp.Or(cmp.Compare(b.Sent, a.Sent), cmp.Compare(b.Connections, a.Connections), cmp.Compare(b.refused, a.refused),
			cmp.Compare(a.name, b.name), cmp.Compare(a.port, b.port))
	})
}
