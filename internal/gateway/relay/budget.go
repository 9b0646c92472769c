package relay

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// One budget bounds the relay's memory, whatever mix of connections an agent opens, so no limit has
// to assume that each is as costly as it could be.
const (
	// softBudget is the point past which new inspected connections wait for room. A burst of honest
	// work is thus queued, and loses nothing.
	softBudget = 16 << 20
	// headroom is how far past softBudget a site with only fewConnections may go without waiting. A
	// request to a model thus does not queue behind the downloads of a package install.
	headroom       = 2 << 20
	fewConnections = 8
	// hardBudget is the point past which all reading pauses. If that does not help, connections are ended.
	hardBudget = 23 << 20
	// inspectionCost is set aside for an inspected connection until it has one to its server.
	inspectionCost = 160 << 10
	// serverCost is set aside for a connection to a server until its TLS handshake is done.
	serverCost = 60 << 10
	// responseCost is set aside for a response of HTTP/2: its own window, and the part that is being sent on.
	responseCost = 48 << 10
	budgetPoll   = 5 * time.Millisecond

	// drainPatience is how long slow readers have to bring the relay back under the hard budget.
	drainPatience = 2 * time.Second
	// idlePatience is how long a connection may be idle before one that waits for room ends it.
	idlePatience = time.Second
	// stalledPatience is how long a client may hold a connection up before that counts as stalled.
	stalledPatience = 5 * time.Second
	// stalledBudget is what stalled connections may hold while others wait. It is more than one
	// download can, so a reader that has only paused loses nothing.
	stalledBudget = softBudget / 3
)

// budget is the sum of a relay's accounts.
type budget struct {
	spent    atomic.Int64
	shedding atomic.Bool
	lastShed time.Duration // by clock, or zero; guarded by shedding
	turn     chan struct{} // held by the first of those that wait for room
	claiming sync.Mutex    // keeps two responses from taking the same free memory
}

func (r *Relay) isOverspent() bool { return r.budget.spent.Load() > hardBudget }

func (r *Relay) hasRoom(cost int) bool { return r.budget.spent.Load()+int64(cost) <= softBudget }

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

var errGaveUp = errors.New("the room is no longer needed")

// reserve sets cost aside on an account once that fits the soft budget, in order of arrival. It
// returns errGaveUp if giveUp receives first.
func (r *Relay) reserve(ctx context.Context, on *account, cost int, giveUp <-chan struct{}) error {
	if len(r.budget.turn) == 0 && r.hasRoom(cost) {
		on.setAside(cost)
		return nil
	}
	select {
	case r.budget.turn <- struct{}{}:
		defer func() { <-r.budget.turn }()
	case <-ctx.Done():
		return ctx.Err()
	case <-giveUp:
		return errGaveUp
	}
	for !r.hasRoom(cost) {
		if r.pool.dropOldest() || r.dropSpareLink() || r.evict(abandoned) {
			continue
		}
		select {
		case <-time.After(budgetPoll):
		case <-ctx.Done():
			return ctx.Err()
		case <-giveUp:
			return errGaveUp
		}
	}
	on.setAside(cost)
	return nil
}

// site tells apart the destinations of inspected connections. Only a proxy's client names the host
// before it is given room.
type site struct {
	addr netip.AddrPort
	host string
}

// reserveInspection waits until the relay has room to inspect the session, unless it has done so already.
func (s *session) reserveInspection(host string) error {
	if s.site == (site{}) {
		s.queued.Store(true)
		if !s.relay.enter(s, site{s.origin.Dest, host}) {
			_ = s.relay.reserve(s.ctx, &s.client.account, inspectionCost, nil) // its only error is that of s.ctx
		}
		s.heard()
		s.queued.Store(false)
	}
	return s.ctx.Err()
}

// enter notes a session's site, and gives it room at once if it need not queue.
func (r *Relay) enter(s *session, to site) (hasRoom bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.site = to
	if !r.hasRoom(inspectionCost - headroom) {
		return false
	}
	if len(r.budget.turn) > 0 || !r.hasRoom(inspectionCost) {
		connections := 0
		for other := range r.sessions {
			if other.site == to {
				connections++
			}
		}
		if connections > fewConnections {
			return false
		}
	}
	s.client.setAside(inspectionCost)
	return true
}
