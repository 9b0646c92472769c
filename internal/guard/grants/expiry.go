//go:build linux

package grants

import (
	"cmp"
	"slices"
	"time"

	"github.com/egressd/egressd/policy"
)

// InUse holds the grants that open connections rest on. A Key with no Name stands for every
// grant of its address, for connections that showed none.
type InUse map[Key]bool

func (u InUse) holds(key Key) bool { return u[key] || u[Key{Addr: key.Addr}] }

// HasLapsed reports whether any grant's deadline has passed.
func (t *Table) HasLapsed(now time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.grants {
		if g.until <= now {
			return true
		}
	}
	return false
}

// Expire removes the lapsed grants, but for those in use: the kernel's second look at an open
// connection asks whether its grant is still there.
func (t *Table) Expire(now time.Duration, inUse InUse) error {
	return t.removeIf(func(key Key, g grant) bool { return g.until <= now && !inUse.holds(key) })
}

// DropRefused removes the grants of names that can no longer be looked up.
func (t *Table) DropRefused() error {
	return t.removeIf(func(key Key, _ grant) bool {
		return !t.policy.Decide(policy.Target{Proto: policy.DNS, Host: key.Name}).Verdict.Passes()
	})
}

func (t *Table) removeIf(unwanted func(Key, grant) bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, g := range t.grants {
		if unwanted(key, g) {
			if err := t.remove(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// Uses reports whether a connection rests on one of name's grants.
func (t *Table) Uses(name string, inUse InUse) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range inUse {
		if _, granted := t.grants[Key{name, key.Addr}]; granted && (key.Name == name || key.Name == "") {
			return true
		}
	}
	return false
}

// IsCrowded reports whether it is time for Evict. It leaves room for the lookups that come meanwhile.
func (t *Table) IsCrowded() bool { return t.Len() >= t.kernel.MaxGrants()*3/4 }

// Evict brings the table down to half of the kernel's limit. An agent can invent names under a
// wildcard without end, so those go first: idle before in use, and old before new.
func (t *Table) Evict(inUse InUse) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	type candidate struct {
		key   Key
		worth int
		until time.Duration
	}
	candidates := make([]candidate, 0, len(t.grants))
	for key, g := range t.grants {
		c := candidate{key: key, until: g.until}
		if inUse[key] {
			c.worth += 2
		} else if inUse.holds(key) {
			c.worth++
		}
		if t.policy.ListsExactly(key.Name) {
			c.worth += 3
		}
		candidates = append(candidates, c)
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(a.until, b.until))
	})
	for _, c := range candidates[:max(0, len(candidates)-t.kernel.MaxGrants()/2)] {
		if err := t.remove(c.key); err != nil {
			return err
		}
	}
	return nil
}
