//go:build linux

// Package grants keeps the kernel's record of which names resolved to which addresses.
//
// Each grant has two halves. One says what it opens under the policy in force, and a change writes
// the other, so that the kernel can switch rules, settings and grants all at once.
package grants

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/loader"
)

const (
	// slack is added to each deadline, so that a name that is looked up often is seldom written.
	slack = 30 * time.Second
	// maxRecent is how many of a name's addresses Addresses returns.
	maxRecent = 16
)

// Key identifies a grant.
type Key struct {
	Name string
	Addr netip.Addr
}

type grant struct {
	loader.Grant
	at *address
	// lookedUp is Table.lookups as of the last time that it was added.
	lookedUp uint64
}

// address is what all the names at one address open together.
type address struct {
	shared loader.Grant
	holds  bool // the views hold its sets, as they do once it has been written
	grants int
	names  [2]tally // under each view
	latest string   // the name that was looked up last
}

// Table mirrors the kernel's grants. It is safe for concurrent use.
type Table struct {
	kernel  *loader.Guard
	staging sync.Mutex // orders calls of Stage, which compiles the rules without holding mu

	mu        sync.Mutex
	grants    map[Key]*grant
	addresses map[netip.Addr]*address
	recent    map[string][]netip.Addr // of each name, newest first
	lookups   uint64
	// views has the policy of each half. A half with none is left as it is: it is either idle, or
	// still in force for an earlier daemon's policy.
	views [2]*view
	live  int // the half in force, once a change has been committed
	// unsure says that a write has failed, so the next change cannot skip what seems to be in place.
	unsure [2]bool
}

// Open takes over the grants that the kernel holds, first migrating a guard of an older release.
// No other process may be changing the guard. No verdict changes until the first Commit.
func Open(kernel *loader.Guard) (*Table, error) {
	if err := kernel.Migrate(); err != nil {
		return nil, err
	}
	found, err := kernel.Grants()
	if err != nil {
		return nil, err
	}
	t := &Table{kernel: kernel, grants: map[Key]*grant{}, addresses: map[netip.Addr]*address{}, recent: map[string][]netip.Addr{}}
	for _, g := range found { // named ones come first
		switch at := t.addresses[g.Addr]; {
		case g.Name != "":
			t.noteLookup(t.insert(g))
		case at != nil:
			at.shared = g
		default: // an earlier daemon ended between two writes
			err = errors.Join(err, kernel.DeleteGrant("", g.Addr))
		}
	}
	return t, err
}

func (t *Table) insert(g loader.Grant) *grant {
	at := t.addresses[g.Addr]
	if at == nil {
		at = &address{shared: loader.Grant{Addr: g.Addr}}
		t.addresses[g.Addr] = at
	}
	at.grants++
	inserted := &grant{Grant: g, at: at}
	t.grants[Key{g.Name, g.Addr}] = inserted
	return inserted
}

func (t *Table) noteLookup(g *grant) {
	g.at.latest, g.lookedUp = g.Name, t.lookups
	if recent := t.recent[g.Name]; !slices.Contains(recent, g.Addr) {
		t.recent[g.Name] = slices.Insert(recent[:min(len(recent), maxRecent-1)], 0, g.Addr)
	}
}

// Add lets name reach addrs until a time since boot, as far as the policy in force allows, and as
// far as a staged one will.
func (t *Table) Add(name string, addrs []netip.Addr, until time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lookups++
	for _, addr := range slices.Backward(addrs) { // so that the first is the newest
		g, err := t.grants[Key{name, addr}], error(nil)
		if g == nil {
			g, err = t.create(loader.Grant{Name: name, Addr: addr, Until: until + slack, ID: loader.NewGrantID()})
		} else if g.Until < until || g.at.shared.Until < until {
			err = t.extend(g, until+slack)
		}
		if err != nil {
			return err
		}
		t.noteLookup(g)
	}
	return nil
}

func (t *Table) create(fresh loader.Grant) (_ *grant, err error) {
	if fresh.Sets, err = t.holdInViews(fresh.Sets, func(v *view, _ int) (loader.Set, error) { return v.holdName(fresh.Name) }); err != nil {
		return nil, err
	}
	if err := t.put(fresh); err != nil {
		t.releaseInViews(fresh.Sets)
		return nil, err
	}
	g := t.insert(fresh)
	changed := t.count(g, 1)
	if changed || g.at.shared.Until < g.Until {
		if err := t.share(g.at, g.Until+slack); err != nil {
			return nil, errors.Join(err, t.remove(g))
		}
	}
	if v := t.views[t.live]; changed && v != nil && v.inspects(g.Sets[t.live]) {
		return g, t.kernel.JudgeAgain() // a socket may already lead straight to the address
	}
	return g, nil
}

func (t *Table) extend(g *grant, until time.Duration) error {
	next := g.Grant
	next.Until = max(next.Until, until)
	if err := t.put(next); err != nil {
		return err
	}
	if g.Grant = next; g.at.shared.Until < until {
		return t.share(g.at, until+slack)
	}
	return nil
}

func (t *Table) put(g loader.Grant) error {
	return t.kernel.PutGrants(func(yield func(loader.Grant) bool) { yield(g) })
}

// holdInViews returns sets, with the half of each view replaced by what hold gives for it.
func (t *Table) holdInViews(sets [2]loader.Set, hold func(v *view, half int) (loader.Set, error)) (_ [2]loader.Set, err error) {
	for half, v := range t.views {
		if v == nil {
			continue
		}
		if sets[half], err = hold(v, half); err != nil {
			if half > 0 && t.views[0] != nil {
				t.views[0].release(sets[0])
			}
			break
		}
	}
	return sets, err
}

func (t *Table) releaseInViews(sets [2]loader.Set) {
	for half, v := range t.views {
		if v != nil {
			v.release(sets[half])
		}
	}
}

// count adds a grant to its address's tallies or takes it out, and reports whether that changes
// what the address opens.
func (t *Table) count(g *grant, change int) (changed bool) {
	for half, v := range t.views {
		changed = v != nil && g.at.names[half].count(g.Sets[half], change) || changed
	}
	return changed
}

// share writes an address's shared grant.
func (t *Table) share(at *address, until time.Duration) (err error) {
	next := at.shared
	next.Until = max(next.Until, until)
	if next.Sets, err = t.holdInViews(next.Sets, func(v *view, half int) (loader.Set, error) { return v.holdShared(at.names[half]) }); err != nil {
		return err
	}
	if err := t.put(next); err != nil {
		t.releaseInViews(next.Sets)
		return err
	}
	t.releaseShared(at)
	at.shared, at.holds = next, true
	return nil
}

func (t *Table) releaseShared(at *address) {
	if at.holds {
		t.releaseInViews(at.shared.Sets)
	}
}

func (t *Table) remove(g *grant) error {
	if err := t.kernel.DeleteGrant(g.Name, g.Addr); err != nil {
		return fmt.Errorf("remove a grant: %w", err)
	}
	delete(t.grants, Key{g.Name, g.Addr})
	t.recent[g.Name] = slices.DeleteFunc(t.recent[g.Name], func(addr netip.Addr) bool { return addr == g.Addr })
	if len(t.recent[g.Name]) == 0 {
		delete(t.recent, g.Name)
	}
	changed := t.count(g, -1)
	t.releaseInViews(g.Sets)
	if g.at.grants--; g.at.grants == 0 {
		delete(t.addresses, g.Addr)
		t.releaseShared(g.at)
		return t.kernel.DeleteGrant("", g.Addr)
	}
	if changed {
		return t.share(g.at, 0)
	}
	return nil
}
