package policy

import (
	"net/netip"
	"slices"
)

// question is a target with the entries that name its host or its address.
type question struct {
	*Target
	policy  *Policy
	named   []entry
	entries []entry // named, and those for the address
	// What named, and all entries, say together about the target's port.
	namedAccess, access Access
}

// usualEntries is room for the entries of nearly any target, so that a decision allocates nothing.
const usualEntries = 64

// newQuestion folds the address in t, and keeps the entries in room, if they fit.
func (p *Policy) newQuestion(t *Target, room []entry) question {
	if t.Proto == Unix {
		entries := p.index.forSocket(foldSocketPath(t.Host))
		return question{Target: t, policy: p, entries: entries, access: accessOf(entries, t)}
	}
	if t.Addr = FoldAddr(t.Addr); !t.Addr.IsValid() && t.Proto != DNS && isLocalhost(t.Host) {
		t.Addr = loopback4
	}
	named := p.current(p.entriesIn(room, t.Host))
	entries := p.current(p.index.appendForAddress(named, t.Addr))
	q := question{Target: t, policy: p, named: slices.Clip(named), entries: entries, namedAccess: accessOf(named, t)}
	q.access = q.namedAccess.merged(accessOf(entries[len(named):], t))
	return q
}

func accessOf(entries []entry, t *Target) (all Access) {
	for i, e := range entries {
		if i == 0 || e.shape() != entries[i-1].shape() { // a preset has dozens of one shape in a row
			all = all.merged(e.access(t))
		}
	}
	return all
}

// entriesAt returns the entries that the target would have at another address.
func (q *question) entriesAt(addr netip.Addr) []entry {
	return q.policy.current(q.policy.index.appendForAddress(slices.Clone(q.named), addr))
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
