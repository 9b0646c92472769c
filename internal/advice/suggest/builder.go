// Package suggest turns what a guard refused or audited into the smallest policy of exact
// rules under which the same work passes in lock mode.
package suggest

import (
	"fmt"
	"slices"
	"strings"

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
	// missed counts the events that were lost, or came past maxNeeds.
	missed uint64
}

// need is one destination that did not pass.
type need struct {
	event.Event // only the fields that say where the traffic went, and why it did not pass
	use         usage
}

// Add takes note of an event. Allowed ones are ignored.
func (b *Builder) Add(e event.Event) {
	if e.Lost > 0 || e.Verdict == policy.Allow {
		b.missed += e.Lost
		return
	}
	key := event.Event{Verdict: e.Verdict, Reason: e.Reason, Proto: e.Proto, Host: e.Host, Addr: e.Addr, Port: e.Port}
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
