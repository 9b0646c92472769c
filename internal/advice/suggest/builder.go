// Package suggest turns what a guard refused or audited into the smallest policy of exact
// rules under which the same work passes in lock mode.
package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

const (
	// maxNeeds bounds memory when an agent makes up names without end.
	maxNeeds    = 100_000
	maxPrograms = 4
)

// Builder gathers events. The zero value is ready.
type Builder struct {
	needs []*need
	index map[event.Event]*need
	// carried holds a program for each name and TCP port that traffic passed to.
	carried map[hostPort]string
	// missed counts the events that were lost, or came past maxNeeds.
	missed uint64
}

type hostPort struct {
	host string
	port uint16
}

// need is one destination that did not pass, or would not in lock mode.
type need struct {
	event.Event // only the fields that say where the traffic went, and why it did not pass
	use         usage
}

// Add takes note of an event. Allowed and quiet ones need no rule.
func (b *Builder) Add(e event.Event) {
	if e.Comm == event.ProbeName {
		return
	}
	if e.IsTraffic() && e.Host != "" && e.Proto.Transport() == policy.TCP && len(b.carried) < maxNeeds {
		if b.carried == nil {
			b.carried = map[hostPort]string{}
		}
		b.carried[hostPort{e.Host, e.Port}] = e.Comm
	}
	if e.Lost > 0 || e.Verdict == policy.Allow || e.Quiet && e.Verdict != policy.Audit {
		b.missed += e.Lost
		return
	}
	key := event.Event{
		Verdict: e.Verdict, Reason: e.Reason, Proto: e.Proto, Host: e.Host, Addr: e.Addr, Port: e.Port, Method: e.Method, Path: e.Path,
		Upgrade: e.Upgrade, Nameless: e.Nameless, Holder: e.Holder, Rule: e.Rule, Source: e.Source, Quiet: e.Quiet, Narrow: e.Narrow, Note: e.Note,
	}
	if advice.Wanted(e) != e.Target() || e.Reason == policy.ReasonCertificate {
		key.Comm = e.Comm // the advice depends on it
	}
	n := b.index[key]
	if n == nil {
		if len(b.needs) == maxNeeds {
			b.missed += e.Times()
			return
		}
		if b.index == nil {
			b.index = map[event.Event]*need{}
		}
		n = &need{Event: key}
		b.index[key], b.needs = n, append(b.needs, n)
	}
	if e.Proto == policy.DNS {
		n.use.lookups += e.Times()
	} else {
		n.use.attempts += e.Times()
	}
	n.use.addProgram(e.Comm)
}

// addCarried makes up for names that share an address. An audited connection is reported before
// its hello, and so under one of those names only; the record of traffic has each.
func (b *Builder) addCarried() {
	hosts, ports, pairs := map[string]bool{}, map[uint16]bool{}, map[hostPort]bool{}
	for _, n := range b.needs {
		if n.Verdict == policy.Audit {
			hosts[n.Host], ports[n.Port], pairs[hostPort{n.Host, n.Port}] = true, true, true
		}
	}
	inOrder := func(a, b hostPort) int { return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.port, b.port)) }
	for _, to := range slices.SortedFunc(maps.Keys(b.carried), inOrder) {
		if hosts[to.host] && ports[to.port] && !pairs[to] {
			b.Add(event.Event{Verdict: policy.Audit, Proto: policy.TCP, Host: to.host, Port: to.port, Comm: b.carried[to]})
		}
	}
	b.carried = nil
}

// usage says how often a destination was wanted, and by what.
type usage struct {
	attempts, lookups uint64
	programs          []string // one more than is shown, to tell that there are others
}

func (u *usage) addProgram(name string) {
	if name != "" && len(u.programs) <= maxPrograms && !slices.Contains(u.programs, name) {
		u.programs = append(u.programs, name)
	}
}

func (u *usage) add(other usage) {
	u.attempts += other.attempts
	u.lookups += other.lookups
	for _, name := range other.programs {
		u.addProgram(name)
	}
}

func (u *usage) String() string {
	var counts []string
	if u.attempts > 0 {
		counts = append(counts, printable.Plural(u.attempts, "attempt"))
	}
	if u.lookups > 0 {
		counts = append(counts, printable.Plural(u.lookups, "lookup"))
	}
	text := strings.Join(counts, " and ")
	if shown := u.programs[:min(len(u.programs), maxPrograms)]; len(shown) > 0 {
		text = fmt.Sprintf("%s by %s", text, strings.Join(slices.Sorted(slices.Values(shown)), ", "))
	}
	if len(u.programs) > maxPrograms {
		text += " and others"
	}
	return text
}
