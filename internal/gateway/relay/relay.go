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

	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

const (
	// maxConnections bounds descriptors, and the kernel's buffers.
	maxConnections = 1024
	// openingTimeout is the time to send a first request head or a hello. Browsers connect some
	// seconds before they have a request, and web servers commonly give them a minute.
	openingTimeout = time.Minute
)

// Relay serves redirected connections. The zero value is ready for use.
type Relay struct {
	openingTimeout time.Duration  // zero means the constant
	roots          *x509.CertPool // nil means the machine's

	rechecks  atomic.Uint64
	streams   atomic.Int32 // open requests of HTTP/2
	serving   sync.WaitGroup
	pool      pool
	budget    budget
	allowance h2.Allowance

	mu           sync.Mutex
	closed       bool
	reporting    bool // reportTraffic is due
	sessions     map[*session]struct{}
	sessionCache tls.ClientSessionCache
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
		s.client.close()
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
		r.sessions, r.budget.turn = map[*session]struct{}{}, make(chan struct{}, 1)
		r.allowance.Room = r.spareMemory
		r.sessionCache = tls.NewLRUClientSessionCache(0)
	}
	if len(r.sessions) >= maxConnections {
		evicted = mostExpendable(r.sessions)
		delete(r.sessions, evicted)
	}
	s.heard()
	r.sessions[s] = struct{}{}
	if !r.reporting {
		r.reporting = true
		time.AfterFunc(tallyEvery, r.reportTraffic)
	}
	r.serving.Add(1)
	return evicted, true
}

func (r *Relay) release(s *session) {
	r.mu.Lock()
	delete(r.sessions, s)
	r.mu.Unlock()
	close(s.ended)
	r.serving.Done()
}
