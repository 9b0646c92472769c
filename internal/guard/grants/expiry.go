//go:build linux

package grants

import (
	"cmp"
	"iter"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/egressd/egressd/policy"
)

// InUse holds the grants that open connections rest on. A Key with no Name stands for every
// grant of its address, for connections that showed none.
type InUse map[Key]bool

func (u InUse) holds(key Key) bool { return u[key] || u[Key{Addr: key.Addr}] }

// turnLength is how many steps a long loop takes before it lets others have the table.
const turnLength = 128

// inTurns calls step for each item with the table locked, and unlocks it now and then: the agent
// decides how many items there are, and a change must not wait for them all.
func inTurns[T any](t *Table, items iter.Seq[T], step func(T) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	steps := 0
	for item := range items {
		if err := step(item); err != nil {
			return err
		}
		if steps++; steps%turnLength == 0 {
			t.mu.Unlock()
			runtime.Gosched()
			t.mu.Lock()
		}
	}
	return nil
}

func (t *Table) eachGrant(visit func(*grant)) {
	_ = inTurns(t, maps.Values(t.grants), func(g *grant) error { visit(g); return nil })
}

// HasLapsed reports whether any grant's deadline has passed.
func (t *Table) HasLapsed(now time.Duration) (lapsed bool) {
	t.eachGrant(func(g *grant) { lapsed = lapsed || g.Until <= now })
	return lapsed
}

// Expire removes the lapsed grants, but for those in use: the kernel's second look at an open
// connection asks whether its grant is still there.
func (t *Table) Expire(now time.Duration, inUse InUse) error {
	return t.removeIf(func(g *grant) bool { return g.Until <= now && !inUse.holds(Key{g.Name, g.Addr}) })
}

// DropRefused removes the grants of names that neither the policy in force nor a staged one lets
// the agent look up.
func (t *Table) DropRefused() error {
	return t.removeIf(func(g *grant) bool {
		return t.views[t.live] != nil && !slices.ContainsFunc(t.views[:], func(v *view) bool {
			return v != nil && v.policy.Decide(policy.Target{Proto: policy.DNS, Host: g.Name}).Verdict.Passes()
		})
	})
}

func (t *Table) removeIf(unwanted func(*grant) bool) error {
	return inTurns(t, maps.Values(t.grants), func(g *grant) error {
		if unwanted(g) {
			return t.remove(g)
		}
		return nil
	})
}

// Uses reports whether a connection rests on one of name's grants.
func (t *Table) Uses(name string, inUse InUse) bool {
	for key := range inUse {
		if (key.Name == name || key.Name == "") && t.Has(name, key.Addr) {
			return true
		}
	}
	return false
}

// IsCrowded reports whether it is time for Evict. It leaves room for the lookups that come meanwhile.
func (t *Table) IsCrowded() bool { return t.Len() >= t.kernel.MaxGrants()*3/4 }

// Evict brings the table down to half of the kernel's limit. An agent can invent names under a
// wildcard without end, so those go first: idle before in use, and by how long ago they were last
// looked up. One that is looked up meanwhile stays, as its client is about to connect.
func (t *Table) Evict(inUse InUse) error {
	type candidate struct {
		grant    *grant
		worth    int
		lookedUp uint64
	}
	candidates := make([]candidate, 0, t.Len())
	t.eachGrant(func(g *grant) {
		c, key := candidate{grant: g, lookedUp: g.lookedUp}, Key{g.Name, g.Addr}
		if inUse[key] {
			c.worth += 2
		} else if inUse.holds(key) {
			c.worth++
		}
		if v := t.views[t.live]; v != nil && v.policy.ListsExactly(g.Name) {
			c.worth += 3
		}
		candidates = append(candidates, c)
	})
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(a.lookedUp, b.lookedUp))
	})
	return inTurns(t, slices.Values(candidates[:max(0, len(candidates)-t.kernel.MaxGrants()/2)]), func(c candidate) error {
		if g := t.grants[Key{c.grant.Name, c.grant.Addr}]; g != nil && g.lookedUp == c.lookedUp {
			return t.remove(g)
		}
		return nil
	})
}
