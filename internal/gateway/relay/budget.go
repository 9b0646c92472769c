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
	// hardBudget is the point past which all reading pauses, and connections are ended.
	hardBudget = 23 << 20
	// inspectionCost is set aside for an inspected connection until it has one to its server.
	inspectionCost = 2 * serverCost
	// serverCost is set aside for a connection to a server until its TLS handshake is done.
	serverCost = 60 << 10
	budgetPoll = 5 * time.Millisecond

	// idlePatience is how long a connection may be idle before one that waits for room ends it.
	idlePatience = time.Second
	// stalledPatience is how long one waits for room before it ends others that have not moved for as long.
	stalledPatience = 5 * time.Second
)

// budget is the sum of a relay's accounts.
type budget struct {
	spent    atomic.Int64
	shedding atomic.Bool
	turn     chan struct{} // held by the first of those that wait for room
}

func (r *Relay) isOverspent() bool { return r.budget.spent.Load() > hardBudget }

func (r *Relay) spend(bytes int) {
	if r.budget.spent.Add(int64(bytes)) > hardBudget && !r.budget.shedding.Swap(true) {
		go r.shed() // the caller may be inside a read of the very connection that must end
	}
}

// shed ends connections until the rest fit the hard budget. Those in the pool go first.
func (r *Relay) shed() {
	for r.isOverspent() && (r.pool.dropOldest() || r.evict(mostExpendable)) { //nolint:revive // the condition does the work
	}
	r.budget.shedding.Store(false)
	if r.isOverspent() { // what is left is about to end, or came too late for the loop
		time.AfterFunc(budgetPoll, func() { r.spend(0) })
	}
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

// evict resets the session that choose returns, and gives it a moment to free its memory. It reports
// false if there is none.
func (r *Relay) evict(choose func(map[*session]struct{}) *session) bool {
	r.mu.Lock()
	evicted := choose(r.sessions)
	delete(r.sessions, evicted)
	r.mu.Unlock()
	if evicted == nil {
		return false
	}
	evicted.reset()
	select {
	case <-evicted.ended:
	case <-time.After(10 * budgetPoll):
	}
	return true
}

// mostExpendable prefers an idle connection, unless those are so few that they are likely to be
// newcomers whose request has not been read yet.
func mostExpendable(sessions map[*session]struct{}) *session {
	var quietest, quietestIdle *session
	idle := 0
	for s := range sessions {
		quietest = quieter(quietest, s)
		if s.inflight.idle() {
			quietestIdle = quieter(quietestIdle, s)
			idle++
		}
	}
	if idle > len(sessions)/8 {
		return quietestIdle
	}
	return quietest
}

// abandoned returns a connection that its client seems to have no use for, or nil.
func abandoned(sessions map[*session]struct{}, orStalled bool) *session {
	var idle, stalled *session
	now := clock()
	for s := range sessions {
		switch silence := now - time.Duration(s.lastHeard.Load()); {
		case silence < idlePatience, s.queued.Load():
		case s.inflight.betweenRequests():
			idle = quieter(idle, s)
		case orStalled && silence >= stalledPatience:
			stalled = quieter(stalled, s)
		}
	}
	if idle != nil {
		return idle
	}
	return stalled
}

func quieter(best, other *session) *session {
	if best == nil || other.lastHeard.Load() < best.lastHeard.Load() {
		return other
	}
	return best
}

var started = time.Now()

// clock is a monotonic time that fits an atomic integer.
func clock() time.Duration { return time.Since(started) }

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
