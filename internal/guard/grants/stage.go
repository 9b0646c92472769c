//go:build linux

package grants

import (
	"errors"
	"iter"

	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Staged is a whole change that lies ready in the kernel: address rules, settings and grants.
type Staged struct {
	table  *Table
	kernel *loader.Staged
	view   *view
}

// Stage prepares a change to p, and voids any earlier Staged. It changes no verdict, and needs no
// room in any table that the agent can fill.
func (t *Table) Stage(p *policy.Policy, daemon loader.Daemon) (*Staged, error) {
	t.staging.Lock()
	defer t.staging.Unlock()
	rules, err := t.kernel.Stage(p, daemon)
	if err != nil {
		return nil, err
	}
	s, half := &Staged{t, rules, newView(t.kernel, p)}, rules.GrantHalf()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.views[half].close()
	t.views[half], t.live = s.view, 1-half
	var failed error
	err = t.kernel.PutGrants(t.rewrite(half, &failed))
	if err = errors.Join(err, failed); err != nil {
		t.unsure[half] = true
		s.abort()
		return nil, err
	}
	t.unsure[half] = false
	return s, nil
}

// rewrite makes one half of every grant say what its view says, and yields the grants that changed.
func (t *Table) rewrite(half int, failed *error) iter.Seq[loader.Grant] {
	return func(yield func(loader.Grant) bool) {
		v := t.views[half]
		update := func(g *loader.Grant, set loader.Set, err error) bool {
			changed := g.Sets[half] != set || t.unsure[half]
			g.Sets[half], *failed = set, err
			return err == nil && (!changed || yield(*g))
		}
		for _, at := range t.addresses {
			at.names[half] = at.names[half][:0]
		}
		for _, g := range t.grants {
			if set, err := v.holdName(g.Name); !update(&g.Grant, set, err) {
				return
			}
			g.at.names[half].count(g.Sets[half], 1)
		}
		for _, at := range t.addresses {
			if set, err := v.holdShared(at.names[half]); !update(&at.shared, set, err) {
				return
			}
			at.holds = true
		}
	}
}

// Commit puts the change in force, with one write. On an error the old policy stays.
func (s *Staged) Commit() error {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := s.kernel.Commit(); err != nil {
		s.abort()
		return err
	}
	t.views[t.live].close()
	t.views[t.live], t.live = nil, s.kernel.GrantHalf()
	return nil
}

// Abort gives the change up. After Commit it does nothing.
func (s *Staged) Abort() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.abort()
}

func (s *Staged) abort() {
	s.kernel.Abort()
	if t := s.table; t.views[1-t.live] == s.view {
		s.view.close()
		t.views[1-t.live] = nil
	}
}
