package relay

import (
	"slices"
	"sync"
)

// maxPipeline is how many requests may await an answer. Later ones wait their turn.
const maxPipeline = 64

// exchange is a request that has passed, with what it takes to read the response.
type exchange struct {
	Request
	kind    kind
	upgrade bool
}

// ledger is what a connection's two directions know of each other.
type ledger struct {
	mu       sync.Mutex
	changed  sync.Cond
	pending  []exchange // not yet answered in full, oldest first
	last     Request    // the newest to pass, whose body or response may still be on its way
	tunnels  []Request  // what the rest of the connection depends on
	raw      bool       // the client's bytes are no longer read as requests
	unpaired bool       // the server's bytes are no longer read as responses
	switched bool       // the latest response opened a tunnel
}

func (l *ledger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

func (l *ledger) expect(e exchange) {
	l.update(func() { l.pending, l.last = append(l.pending, e), e.Request })
}

func (l *ledger) answered(tunnel bool) {
	l.update(func() {
		if l.switched = tunnel; tunnel {
			l.addTunnel(l.pending[0].Request)
		}
		l.pending = slices.Delete(l.pending, 0, 1)
	})
}

// openRaw records that the rest of what the client sends passes on the strength of r.
func (l *ledger) openRaw(r Request) {
	l.update(func() {
		l.raw = true
		l.addTunnel(r)
	})
}

func (l *ledger) addTunnel(r Request) {
	if !slices.Contains(l.tunnels, r) {
		l.tunnels = append(l.tunnels, r)
	}
}

func (l *ledger) unpair() { l.update(func() { l.unpaired = true }) }

func (l *ledger) oldest() (e exchange, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == 0 {
		return e, false
	}
	return l.pending[0], true
}

// awaitRoom waits until another request may be sent, and reports false if none ever may.
func (l *ledger) awaitRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.pending) >= maxPipeline && !l.unpaired {
		l.changed.Wait()
	}
	return len(l.pending) < maxPipeline
}

// awaitAnswers waits until every request has its answer. It reports whether the server's bytes
// are still read as responses, and whether the last of those opened a tunnel.
func (l *ledger) awaitAnswers() (paired, tunnel bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.pending) > 0 && !l.unpaired {
		l.changed.Wait()
	}
	return !l.unpaired, len(l.pending) == 0 && l.switched
}

func (l *ledger) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.pending) == 0 && !l.raw
}

// current returns every request that the connection now serves.
func (l *ledger) current() []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := slices.Clone(l.tunnels)
	for _, e := range l.pending {
		requests = append(requests, e.Request)
	}
	if l.last != (Request{}) {
		requests = append(requests, l.last)
	}
	return slices.Compact(requests)
}
