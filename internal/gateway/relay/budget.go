package relay

import (
	"context"
	"sync/atomic"
	"time"
)

// One budget bounds the relay's memory, whatever mix of connections an agent opens, so no limit has
// to assume that each is as costly as it could be.
const (
	// softBudget is the point past which new inspected connections wait for room. A burst of honest
	// work is thus queued, and loses nothing.
	softBudget = 16 << 20
	// hardBudget is the point past which all reading pauses. If that does not help, connections are ended.
	hardBudget = 23 << 20
	// inspectionCost is set aside for an inspected connection until it has one to its server.
	inspectionCost = 160 << 10
	// serverCost is set aside for a connection to a server until its TLS handshake is done.
	serverCost = 60 << 10
	budgetPoll = 5 * time.Millisecond

	// drainPatience is how long slow readers have to bring the relay back under the hard budget.
	drainPatience = 2 * time.Second
	// idlePatience is how long a connection may be idle before one that waits for room ends it.
	idlePatience = time.Second
	// stalledPatience is how long one waits for room before it ends others that have not moved for as long.
	stalledPatience = 5 * time.Second
)

// budget is the sum of a relay's accounts.
type budget struct {
	spent    atomic.Int64
	shedding atomic.Bool
	lastShed time.Duration // by clock, or zero; guarded by shedding
	turn     chan struct{} // held by the first of those that wait for room
}

func (r *Relay) isOverspent() bool { return r.budget.spent.Load() > hardBudget }

// spareMemory is what may be promised for speed alone. The other half is for what connections need.
func (r *Relay) spareMemory() int { return int(hardBudget-r.budget.spent.Load()) / 2 }

func (r *Relay) spend(bytes int) {
	if r.budget.spent.Add(int64(bytes)) > hardBudget && !r.budget.shedding.Swap(true) {
		go r.shed() // the caller may be inside a read of the very connection that must end
	}
}

// shed brings the relay back under the hard budget. It closes the pool's connections first, and waits
// for the others to drain unless that has lately been in vain.
func (r *Relay) shed() {
	deadline := clock()
	if r.budget.lastShed == 0 || deadline-r.budget.lastShed > stalledPatience {
		deadline += drainPatience
	}
	for r.isOverspent() {
		switch {
		case r.pool.dropOldest():
		case clock() >= deadline && r.evict(costlyAndExpendable):
			r.budget.lastShed = clock()
		default:
			time.Sleep(budgetPoll)
		}
	}
	r.budget.shedding.Store(false)
	r.spend(0) // more may have been taken since the last look
}

// reserve sets cost aside on an account once that fits the soft budget, in order of arrival. It
// reports false if ctx ends or giveUp receives first.
func (r *Relay) reserve(ctx context.Context, on *account, cost int, giveUp <-chan struct{}) bool {
	since := clock()
	choose := func(sessions map[*session]struct{}) *session {
		return abandoned(sessions, clock()-since >= stalledPatience)
	}
	select {
	case r.budget.turn <- struct{}{}:
		defer func() { <-r.budget.turn }()
	case <-ctx.Done():
		return false
	case <-giveUp:
		return false
	}
	for r.budget.spent.Load()+int64(cost) > softBudget {
		if r.pool.dropOldest() || r.evict(choose) {
			continue
		}
		select {
		case <-time.After(budgetPoll):
		case <-ctx.Done():
			return false
		case <-giveUp:
			return false
		}
	}
	on.setAside(cost)
	return true
}

// reserveInspection waits until the relay has room to inspect the session, unless it has done so already.
func (s *session) reserveInspection() error {
	if !s.reserved {
		s.queued.Store(true)
		s.reserved = s.relay.reserve(s.ctx, &s.client.account, inspectionCost, nil)
		s.heard()
		s.queued.Store(false)
	}
	return s.ctx.Err()
}
