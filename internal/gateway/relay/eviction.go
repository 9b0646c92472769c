package relay

import (
	"maps"
	"time"
)

// exitPatience is how long an evicted session has to end.
const exitPatience = 50 * time.Millisecond

// evict ends the session that choose returns, and reports false if there is none.
func (r *Relay) evict(choose func(map[*session]struct{}) *session) bool {
	r.mu.Lock()
	evicted := choose(r.sessions)
	r.mu.Unlock()
	if evicted == nil {
		return false
	}
	if evicted.inflight.betweenRequests() { // a reset would lose what the client has not read yet of its last response
		_ = evicted.client.conn.CloseRead()
		evicted.awaitEnd()
	}
	evicted.reset()
	r.mu.Lock()
	delete(r.sessions, evicted)
	r.mu.Unlock()
	evicted.awaitEnd()
	return true
}

func (s *session) awaitEnd() {
	select {
	case <-s.ended:
	case <-time.After(exitPatience):
	}
}

// mostExpendable prefers an idle connection, unless those are so few that they are likely to be
// newcomers whose request has not been read yet.
func mostExpendable[V any](sessions map[*session]V) *session {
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

// costlyAndExpendable is mostExpendable among those that hold at least the average. Ending the others
// would free little, and they include every newcomer.
func costlyAndExpendable(sessions map[*session]struct{}) *session {
	costs, total := make(map[*session]int, len(sessions)), 0
	for s := range sessions {
		costs[s] = s.client.holding()
		total += costs[s]
	}
	maps.DeleteFunc(costs, func(_ *session, cost int) bool { return cost*len(sessions) < total })
	return mostExpendable(costs)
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
