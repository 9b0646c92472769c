package relay

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConnections bounds memory: a connection costs at most two stacks and two buffers.
	maxConnections = 1024
	// maxInspected is how many of them may be inspected TLS, which has buffers of its own.
	maxInspected = 512
	// maxMultiplexed is how many of those may speak HTTP/2, of which a client needs one for each host.
	maxMultiplexed = 128
	// maxLargeHeads is how many connections may hold a buffer of maxHead bytes at once.
	maxLargeHeads = 128
	// openingTimeout is the time to send a first request head or a hello. Browsers connect some
	// seconds before they have a request, and web servers commonly give them a minute.
	openingTimeout = time.Minute
)

// Relay serves redirected connections. The zero value is ready for use.
type Relay struct {
	openingTimeout time.Duration  // zero means the constant
	roots          *x509.CertPool // nil means the machine's

	arrivals         atomic.Uint64 // connections so far: the clock by which the quietest is found
	rechecks         atomic.Uint64
	streams          atomic.Int32 // open requests of HTTP/2
	wideStreams      atomic.Int32
	multiplexerDials atomic.Uint32
	serving          sync.WaitGroup
	pool             pool

	mu           sync.Mutex
	closed       bool
	sessions     map[*session]struct{}
	inspected    map[*session]struct{}
	multiplexed  map[*session]struct{}
	sessionCache tls.ClientSessionCache
	large        map[*stream]*session // those that hold a large buffer
}

// Serve relays one connection until it ends, and closes it. The client, and what o.Dial
// returns, must be a *net.TCPConn or embed one; any other connection is refused.
func (r *Relay) Serve(client net.Conn, o Origin) {
	s, err := newSession(r, client, o)
	if err != nil {
		return
	}
	evicted, admitted := r.admit(s)
	if !admitted {
		s.reset()
		return
	}
	defer r.release(s)
	if evicted != nil {
		evicted.reset()
	}
	s.run()
}

// Recheck resets every connection whose current request or tunnel no longer stands. An idle
// connection goes by its last request. Call it once the new policy is in force.
func (r *Relay) Recheck() {
	r.rechecks.Add(1)
	r.pool.empty()
	for _, s := range r.snapshot() {
		if !s.stands() {
			s.reset()
		}
	}
}

// Close resets every connection, refuses later ones, and waits for each Serve to finish.
func (r *Relay) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	for _, s := range r.snapshot() {
		s.reset()
	}
	r.serving.Wait()
	r.pool.close()
}

// Carries reports whether the current request or tunnel of any connection satisfies wanted.
func (r *Relay) Carries(wanted func(Request) bool) bool {
	return slices.ContainsFunc(r.snapshot(), func(s *session) bool {
		requests, _ := s.inflight.current()
		return slices.ContainsFunc(requests, wanted)
	})
}

func (r *Relay) snapshot() []*session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.sessions))
}

// admit makes room for a new connection rather than refuse it, so that connections which an
// agent has leaked cannot shut it off from the hosts that it may use.
func (r *Relay) admit(s *session) (evicted *session, admitted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, false
	}
	if r.sessions == nil {
		r.sessions, r.large = map[*session]struct{}{}, map[*stream]*session{}
		r.sessionCache = tls.NewLRUClientSessionCache(0)
	}
	if len(r.sessions) >= maxConnections {
		evicted = mostExpendable(r.sessions)
		r.forget(evicted)
	}
	s.lastHeard.Store(r.arrivals.Add(1))
	r.sessions[s] = struct{}{}
	r.serving.Add(1)
	return evicted, true
}

func (r *Relay) release(s *session) {
	r.mu.Lock()
	r.forget(s)
	r.mu.Unlock()
	r.serving.Done()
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
	if idle >= len(sessions)/8 {
		return quietestIdle
	}
	return quietest
}

func quieter(best, other *session) *session {
	if best == nil || other.lastHeard.Load() < best.lastHeard.Load() {
		return other
	}
	return best
}

// hold adds s to a class of costly sessions, at the cost of another if there are too many.
func (r *Relay) hold(class *map[*session]struct{}, limit int, s *session) {
	var evicted *session
	r.mu.Lock()
	if *class == nil {
		*class = map[*session]struct{}{}
	} else if len(*class) >= limit {
		evicted = mostExpendable(*class)
		r.forget(evicted)
	}
	(*class)[s] = struct{}{}
	r.mu.Unlock()
	if evicted != nil {
		evicted.reset()
	}
}

// holdLarge accounts for a large buffer, at the cost of the quietest holder if there are too many.
func (r *Relay) holdLarge(holder *stream, s *session) {
	var evicted *session
	r.mu.Lock()
	if len(r.large) >= maxLargeHeads {
		for _, other := range r.large {
			evicted = quieter(evicted, other)
		}
		r.forget(evicted)
	}
	r.large[holder] = s
	r.mu.Unlock()
	if evicted != nil {
		evicted.reset()
	}
}

func (r *Relay) dropLarge(holder *stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.large, holder)
}

func (r *Relay) forget(s *session) {
	delete(r.sessions, s)
	delete(r.inspected, s)
	delete(r.multiplexed, s)
	delete(r.large, &s.up)
	delete(r.large, &s.down)
}
