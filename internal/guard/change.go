//go:build linux

package guard

import (
	"errors"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/policy"
)

// revokePatience is how long after its start a change still waits for the connections that it has cut
// to be reset. They carry nothing from the moment of the switch, and an agent decides how many there are.
const revokePatience = 30 * time.Millisecond

// errEnding is the error of a change that comes after Close or Release.
var errEnding = errors.New("the daemon is ending")

// change edits a copy of the state in force, and puts it in force whole or not at all. When it
// returns with no error, nothing that the new policy refuses can send.
func (g *Guard) change(edit func(*state) error) (control.Reply, error) {
	began := time.Now()
	old, next, err := g.transact(edit)
	if err != nil {
		return control.Reply{}, err
	}
	revoked := g.chores.revoke.request()
	g.gateways.Recheck()
	g.process.Changed()
	g.prompts.Withdraw(next.policy.Settles)
	reply := control.Reply{Revision: next.revision, Lines: policy.Changes(old.policy, next.policy)}
	for _, line := range reply.Lines {
		g.options.Log.Info().Msg(line)
	}
	awaitAtMost(revoked, revokePatience-time.Since(began))
	return reply, nil
}

func (g *Guard) transact(edit func(*state) error) (old, next *state, err error) {
	defer g.process.Building()()
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.undo == nil {
		return nil, nil, errEnding
	}
	old = g.inForce.Load()
	// The time keeps apart the revisions of one guard's successive daemons.
	next = &state{desired: old.desired, revision: max(old.revision+1, uint64(time.Now().UnixNano()))}
	if err := edit(next); err != nil {
		return nil, nil, err
	}
	if next.policy, err = next.desired.build(); err != nil {
		return nil, nil, err
	}
	save, err := g.prepareSave(g.toSaved(next.desired).encode(), g.toSaved(old.desired).encode())
	if err != nil {
		return nil, nil, err
	}
	defer save.close()
	if err := g.switchTo(next, old); err != nil {
		return nil, nil, err
	}
	// The record follows the switch, so a daemon that is killed between them leaves a change that
	// was never confirmed and that the next daemon undoes.
	if err = save.write(); err != nil {
		err = errors.Join(err, g.switchTo(old, next))
	}
	g.gateways.ForgetAnswers()
	wake(g.newDeadline)
	return old, next, err
}

// switchTo stages a state beside the one in force, and switches to it with one write. The caller
// holds g.changing. old is nil at the start.
func (g *Guard) switchTo(next, old *state) error {
	staged, err := g.grants.Stage(next.policy, g.identity)
	if err != nil {
		return err
	}
	defer staged.Abort()
	// A change that narrows must not fail for want of room in the grants, which an agent can fill.
	g.warn(g.gateways.GrantHosts(next.policy, g.gateways.Hosts()))
	g.grantAddedHosts(next.policy)
	if err = unixsockets.Stage(g.kernel, next.policy); err == nil {
		err = staged.Commit()
	}
	if err != nil && old != nil {
		return errors.Join(err, unixsockets.Stage(g.kernel, old.policy))
	} else if err != nil {
		return err
	}
	g.switchInspection(next.policy)
	g.inForce.Store(next)
	return nil
}

// wake signals a channel with room for one, without waiting.
func wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func awaitAtMost(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}
