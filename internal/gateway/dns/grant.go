package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// conclude grants an upstream answer, and only then makes and caches its reply.
func (f *Filter) conclude(l *lookup, a *answer) *reply {
	now, offered := f.timing.now(), len(a.addrs)
	owners, err := f.grant(l, a, now)
	if err != nil {
		return failed
	}
	// Where every address was refused, the Guard hears of each try.
	// An empty answer is stored even with no TTL, for HadNoRecords.
	if l.once || a.ttl == 0 && len(a.addrs) > 0 || offered > 0 && len(a.addrs) == 0 {
		return a.reply(0)
	}
	expires := now + a.ttl
	if l.until != 0 {
		expires = min(expires, l.until)
	}
	for _, o := range owners {
		expires = min(expires, o.until)
	}
	p := a.reply(expires)
	if l.query.Hop == "" || hasOwner(owners, l.query.Name) {
		f.cache.store(l, p, owners, now)
	}
	return p
}

// grantFixed answers from addresses that are known here, with TTL 0.
func (f *Filter) grantFixed(l lookup, addrs []netip.Addr) *reply {
	a := fixedAnswer(l.name, l.query.Type, addrs)
	if _, err := f.grant(&l, a, f.timing.now()); err != nil {
		return failed
	}
	return a.reply(0)
}

// grant offers a's addresses to the name that was asked and to the names that
// it is a hop of, which it returns. It removes the addresses that none may
// reach, and opens a's own hops to lookups.
func (f *Filter) grant(l *lookup, a *answer, now time.Duration) ([]owner, error) {
	if l.once {
		a.ttl = 0
	}
	owners := f.cache.owners(l.name, now)
	queries := l.grantees(owners)
	var granted []netip.Addr
	for _, q := range queries {
		if len(a.addrs) == 0 {
			break
		}
		kept, err := l.guard.Grant(q, slices.Clone(a.addrs), a.ttl)
		if err != nil {
			return nil, fmt.Errorf("grant %s: %w", q.Name, err)
		}
		granted = append(granted, kept...)
	}
	a.keep(granted)

	for _, q := range queries {
		// A hop owns nothing unless it was let through under its own name.
		if q.Hop != "" || l.query.Hop == "" {
			f.openHops(a, q.Name, now)
		}
	}
	return owners, nil
}

// grantees returns the judged query, and one for each other name that a client
// may present to the addresses.
func (l *lookup) grantees(owners []owner) []Query {
	queries := []Query{l.query}
	if l.query.Hop != "" {
		queries = append(queries, l.system.about(l.query, l.name, ""))
	}
	for _, o := range owners {
		if o.name != l.query.Name {
			queries = append(queries, l.system.about(l.query, o.name, l.name))
		}
	}
	return queries
}

func (f *Filter) openHops(a *answer, name string, now time.Duration) {
	for _, hop := range a.hops {
		if hop != name && isHostName(hop) {
			f.cache.addOwner(hop, owner{name, now + a.ttl + GrantGrace}, f.listed.Load().has(name), now)
		}
	}
}
