package relay

import (
	"cmp"
	"maps"
	"slices"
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
		evicted.retire()
		evicted.awaitEnd()
	}
	evicted.reset()
	r.mu.Lock()
	delete(r.sessions, evicted)
	r.mu.Unlock()
	evicted.awaitEnd()
	return true
}

// retire has a session that is between requests close in good order.
func (s *session) retire() {
	s.retired.Store(true)
	_ = s.client.conn.CloseRead()
}

func (s *session) awaitEnd() {
	select {
	case <-s.ended:
	case <-time.After(exitPatience):
	}
}

// awaitsServer reports whether a session has a request open, and its client is not what holds that up.
func (s *session) awaitsServer() bool {
	return !s.uploading.Load() && !s.client.blocked.Load() && s.inflight.expectsResponse()
}

// mostExpendable prefers an idle connection, unless those are so few that they are likely to be
// newcomers whose request has not been read yet. One that awaits its server comes last.
func mostExpendable[V any](sessions map[*session]V) *session {
	var quietestIdle, quietestOther, quietestAwaiting *session
	idle := 0
	for s := range sessions {
		switch {
		case s.inflight.idle():
			quietestIdle = quieter(quietestIdle, s)
			idle++
		case s.awaitsServer():
			quietestAwaiting = quieter(quietestAwaiting, s)
		default:
			quietestOther = quieter(quietestOther, s)
		}
	}
	if idle > len(sessions)/8 {
		return quietestIdle
	}
	return cmp.Or(quietestOther, quietestIdle, quietestAwaiting)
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

// abandoned returns a connection that its client seems to have no use for, or nil. It never returns
// one that awaits its server, however long that takes.
func abandoned(sessions map[*session]struct{}) *session {
	var idle, stalled *session
	now, stalledCost := clock(), 0
	for s := range sessions {
		switch silence := now - time.Duration(s.lastHeard.Load()); {
		case silence < idlePatience, s.queued.Load():
		case s.inflight.betweenRequests() && s.client.isDrained():
			idle = quieter(idle, s)
		case silence >= stalledPatience && s.isStalled():
			stalled, stalledCost = quieter(stalled, s), stalledCost+s.client.holding()
		}
	}
	if idle == nil && stalledCost > stalledBudget {
		return stalled
	}
	return idle
}

// isStalled reports whether the client has sent no request, has stopped in the middle of one, or does
// not take what it is sent.
func (s *session) isStalled() bool {
	return s.inflight.idle() || s.uploading.Load() && s.client.isDrained() ||
		s.client.blocked.Load() || s.inflight.hasOnlyBlockedStreams()
}

// dropSpareLink closes a server connection that a client of HTTP/2 has not needed lately, and reports
// false if there is none.
func (r *Relay) dropSpareLink() bool {
	return slices.ContainsFunc(r.snapshot(), func(s *session) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.multiplexer != nil && s.multiplexer.dropSpare()
	})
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
