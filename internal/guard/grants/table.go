//go:build linux

// Package grants keeps the kernel's record of which names resolved to which addresses.
package grants

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// slack is added to each deadline, so that a name that is looked up often is seldom written.
const slack = 30 * time.Second

// Key identifies a grant.
type Key struct {
	Name string
	Addr netip.Addr
}

type grant struct {
	set   loader.Set
	until time.Duration
}

// address is what all the names at one address open together.
type address struct {
	uses   map[loader.Set]*use
	shared grant
	latest string // the name that was looked up last
}

// use counts the names at an address that open the same ports.
type use struct {
	spans policy.Spans
	names int
}

// Table mirrors the kernel's grants. It is safe for concurrent use.
type Table struct {
	kernel *loader.Guard

	mu        sync.Mutex
	policy    *policy.Policy
	grants    map[Key]grant
	addresses map[netip.Addr]*address
}

// Adopt takes over the grants that the kernel holds, and rewrites them for p.
func Adopt(kernel *loader.Guard, p *policy.Policy) (*Table, error) {
	t := &Table{kernel: kernel, policy: p, grants: map[Key]grant{}, addresses: map[netip.Addr]*address{}}
	found, err := kernel.Grants()
	if err != nil {
		return nil, fmt.Errorf("read the grants: %w", err)
	}
	for _, g := range found { // named ones come first
		if g.Name != "" {
			_, err = t.putNamed(Key{g.Name, g.Addr}, g.Until, p.NameSpans(g.Name))
		} else if t.addresses[g.Addr] == nil {
			err = kernel.DeleteGrant("", g.Addr)
		}
		if err != nil {
			return nil, err
		}
	}
	// Only now that all its names are known, or an address would be shut to the rest for a while.
	for key, g := range t.grants {
		shared := &t.addresses[key.Addr].shared
		shared.until = max(shared.until, g.until)
	}
	for addr, at := range t.addresses {
		if err := t.share(addr, at, at.shared.until+slack); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// Add lets name reach addrs, as far as the policy allows, until a time since boot.
func (t *Table) Add(name string, addrs []netip.Addr, until time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	spans := t.policy.NameSpans(name)
	for _, addr := range addrs {
		key := Key{name, addr}
		if t.grants[key].until < until {
			if err := t.put(key, until+slack, spans); err != nil {
				return err
			}
		}
		t.addresses[addr].latest = name
	}
	return nil
}

// Rewrite makes every grant say what p says of its name.
func (t *Table) Rewrite(p *policy.Policy) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.policy = p
	for key, g := range t.grants {
		spans := p.NameSpans(key.Name)
		if !slices.Equal(spans, t.addresses[key.Addr].uses[g.set].spans) {
			if err := t.put(key, g.until, spans); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Table) put(key Key, until time.Duration, spans policy.Spans) error {
	changed, err := t.putNamed(key, until, spans)
	if at := t.addresses[key.Addr]; err == nil && (changed || until > at.shared.until) {
		return t.share(key.Addr, at, until+slack)
	}
	return err
}

// putNamed leaves the address's shared grant alone, and reports whether its ports have to change.
func (t *Table) putNamed(key Key, until time.Duration, spans policy.Spans) (changed bool, err error) {
	set, err := t.kernel.Acquire(spans)
	if err != nil {
		return false, err
	}
	if err := t.kernel.PutGrant(loader.Grant{Name: key.Name, Addr: key.Addr, Set: set, Until: until}); err != nil {
		t.kernel.Release(set)
		return false, fmt.Errorf("write a grant: %w", err)
	}
	at := t.addresses[key.Addr]
	if at == nil {
		at = &address{uses: map[loader.Set]*use{}, latest: key.Name}
		t.addresses[key.Addr] = at
	}
	changed = at.uses[set] == nil
	if changed {
		at.uses[set] = &use{spans: spans}
	}
	at.uses[set].names++
	if old, found := t.grants[key]; found {
		changed = t.leave(at, old.set) || changed
	}
	t.grants[key] = grant{set, until}
	return changed, nil
}

// leave takes one name's set from an address, and reports whether it was the last with that set.
func (t *Table) leave(at *address, set loader.Set) bool {
	t.kernel.Release(set)
	if at.uses[set].names--; at.uses[set].names > 0 {
		return false
	}
	delete(at.uses, set)
	return true
}

func (t *Table) share(addr netip.Addr, at *address, until time.Duration) error {
	var all []policy.Spans
	for _, u := range at.uses {
		all = append(all, u.spans)
	}
	set, err := t.kernel.Acquire(policy.SharedSpans(all))
	if err != nil {
		return err
	}
	next := grant{set, max(until, at.shared.until)}
	if err := t.kernel.PutGrant(loader.Grant{Addr: addr, Set: next.set, Until: next.until}); err != nil {
		t.kernel.Release(set)
		return fmt.Errorf("write a grant: %w", err)
	}
	t.kernel.Release(at.shared.set)
	at.shared = next
	return nil
}

func (t *Table) remove(key Key) error {
	if err := t.kernel.DeleteGrant(key.Name, key.Addr); err != nil {
		return fmt.Errorf("remove a grant: %w", err)
	}
	at := t.addresses[key.Addr]
	changed := t.leave(at, t.grants[key].set)
	delete(t.grants, key)
	switch {
	case len(at.uses) == 0:
		delete(t.addresses, key.Addr)
		t.kernel.Release(at.shared.set)
		return t.kernel.DeleteGrant("", key.Addr)
	case changed:
		return t.share(key.Addr, at, 0)
	}
	return nil
}

// Has reports whether there is a grant for name at addr.
func (t *Table) Has(name string, addr netip.Addr) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, found := t.grants[Key{name, addr}]
	return found
}

// Name returns the name that gave addr last, or "".
func (t *Table) Name(addr netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at := t.addresses[addr]; at != nil {
		return at.latest
	}
	return ""
}

// Opens reports whether some name opens a TCP port at its address.
func (t *Table) Opens(to netip.AddrPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at := t.addresses[to.Addr()]; at != nil {
		for _, u := range at.uses {
			if access := u.spans.At(policy.TCP, to.Port()); !access.Deny && access != (policy.Access{}) {
				return true
			}
		}
	}
	return false
}

// Len is the number of grants.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.grants)
}
