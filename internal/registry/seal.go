//go:build linux

package registry

import (
	"errors"
	"os"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Seal pins a guard that refuses everything, unless a whole one is on the cgroup already, and
// reports whether it did. It needs no daemon, and does not disturb one.
func Seal(group cgroup.Group) (sealed bool, err error) {
	err = Entry{group.Name}.Exclusively(func() error {
		p, err := pin(group, loader.Create)
		if err != nil {
			return err
		}
		defer p.Close()
		if _, missing := p.Kernel.Hooks(group.ID); len(missing) == 0 {
			return nil
		}
		if err = p.seal(group); err != nil && !p.Existed {
			err = errors.Join(err, p.unpin(loader.Remove))
		}
		sealed = err == nil
		return err
	})
	return sealed, err
}

func (p *Pinned) seal(group cgroup.Group) error {
	if p.Claim != nil { // with no daemon, what the maps and the state file hold is an earlier cgroup's
		os.Remove(p.StateFile())
		empty, _ := policy.New() // no rule, no error
		if err := errors.Join(p.Kernel.Clear(), unixsockets.Stage(p.Kernel, empty)); err != nil {
			return err
		}
	}
	programs, err := p.Kernel.Load()
	if err != nil {
		return err
	}
	defer programs.Close()
	return Attach(p.Kernel, programs, group)
}
