package policy

import (
	"net/netip"
	"slices"
)

// question is a target with the entries that name its host or its address.
type question struct {
	Target
	policy  *Policy
	named   []entry
	entries []entry // named, and those for the address
	// What named, and all entries, say together about the target's port.
	namedAccess, access Access
}

func (p *Policy) newQuestion(t Target) question {
	if t.Proto == Unix {
		entries := p.index.forSocket(foldSocketPath(t.Host))
		return question{Target: t, policy: p, entries: entries, access: accessOf(entries, t)}
	}
	if t.Addr = FoldAddr(t.Addr); !t.Addr.IsValid() && t.Proto != DNS && isLocalhost(t.Host) {
		t.Addr = loopback4
	}
	q := question{Target: t, policy: p, named: p.current(p.entriesFor(t.Host))}
	q.entries, q.namedAccess = q.entriesAt(t.Addr), accessOf(q.named, t)
	q.access = q.namedAccess.merged(accessOf(q.entries[len(q.named):], t))
	return q
}

func accessOf(entries []entry, t Target) (all Access) {
	for _, e := range entries {
		all = all.merged(e.access(t))
	}
	return all
}

func (q *question) entriesAt(addr netip.Addr) []entry {
	return append(slices.Clip(q.named), q.policy.current(q.policy.index.forAddress(addr))...)
}

// first returns the first rule among entries whose Access at the target's port satisfies wanted.
func (q *question) first(entries []entry, wanted func(Access) bool) *Rule {
	for _, e := range entries {
		if wanted(e.access(q.Target)) {
			return e.rule
		}
	}
	return nil
}

// find is first for the question's own entries, which it searches only if one will be found.
func (q *question) find(wanted func(Access) bool) *Rule {
	if !wanted(q.access) {
		return nil
	}
	return q.first(q.entries, wanted)
}

func isDenied(a Access) bool { return a.Deny }
func isExempt(a Access) bool { return a.Exempt > 0 }
func isProxy(a Access) bool  { return a.Proxy }
