//go:build linux

package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/policy"
)

// The connections in the relay live in the daemon's memory. So an upgraded daemon gives up all but
// those, and puts each question about them to its successor.
const (
	successorPatience = 10 * time.Second
	successorPoll     = 20 * time.Millisecond
	// recheckEvery bounds how long a connection of the old daemon outlives its rule.
	recheckEvery = 250 * time.Millisecond
)

func (d *Daemon) beginUpgrade() error {
	if d.entry.IsRun() {
		return errors.New("the daemon of an `egressd run` ends with its command")
	}
	if _, err := config.Load(d.currentIntent().sources); err != nil {
		return fmt.Errorf("%w\nthe daemon of %s stays as it is, since a new one could not start", err, d.entry.Name)
	}
	d.upgrading.Store(true)
	d.stop()
	return nil
}

// Upgrading reports whether the daemon was asked to make way for a new one. After Close, the caller
// starts that, and calls Linger if it is still Carrying.
func (d *Daemon) Upgrading() bool { return d.upgrading.Load() }

// Carrying reports whether the relay has connections that would end with this process.
func (d *Daemon) Carrying() bool { return d.relay.Carries(func(relay.Request) bool { return true }) }

// Linger holds the remaining connections to the successor's policy until the last has ended.
func (d *Daemon) Linger() {
	for ; d.Carrying(); time.Sleep(recheckEvery) {
		d.relay.Recheck()
	}
	d.relay.Close()
}

// askSuccessor refuses if no daemon answers in time.
func (d *Daemon) askSuccessor(ctx context.Context, question control.Relayed) policy.Decision {
	for deadline := time.Now().Add(successorPatience); ; time.Sleep(successorPoll) {
		reply, err := control.Call(d.entry, control.Request{Op: control.OpRelayed, Relayed: &question})
		if !errors.Is(err, control.ErrNoDaemon) || ctx.Err() != nil || time.Now().After(deadline) {
			return reply.Decision
		}
	}
}

func (d *Daemon) answerPredecessor(q control.Relayed) policy.Decision {
	decision := (&relayed{outpost: d.outposts.home, client: q.Client}).answer(d.stopping, q.Question, q.Request)
	decision.Rule = nil
	return decision
}
