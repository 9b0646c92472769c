package relay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// freePasses is how many responses of one client never wait for room.
const freePasses = 4

var errUnreachable = errors.New("the server cannot be reached")

// multiplexer keeps the server connections for the requests of one HTTP/2 client: usually one if the
// server speaks HTTP/2 too, and one for each open request if not.
type multiplexer struct {
	session *session
	// connecting is held by a request that adds a connection, which the others may be able to share.
	connecting  chan struct{}
	growing     atomic.Int32  // how many are doing so
	speaksHTTP1 atomic.Bool   // the server chose it last time, so there is nothing to wait for
	rested      chan struct{} // tells a request that waits for a connection that another has finished
	// freePass holds a token for each response that may go without room in the budget, so that every
	// client makes progress.
	freePass chan struct{}

	mu     sync.Mutex
	open   map[*link]time.Time // with when each last finished a call
	shared []*link             // those of HTTP/2; a change makes a new slice
	idle   []*link             // those of HTTP/1.1 with no call, oldest first
}

func newMultiplexer(s *session) *multiplexer {
	m := &multiplexer{
		session: s, connecting: make(chan struct{}, 1), rested: make(chan struct{}, 1), freePass: make(chan struct{}, freePasses),
		open: map[*link]time.Time{},
	}
	for range freePasses {
		m.freePass <- struct{}{}
	}
	return m
}

// newCall finds room for a request, on another connection if need be.
func (m *multiplexer) newCall(ctx context.Context) (c call, err error) {
	for c == nil && err == nil {
		if err = ctx.Err(); err != nil {
			break
		}
		if c = m.reuse(ctx); c == nil {
			c, err = m.grow(ctx)
		}
	}
	return c, err
}

// grow adds a connection and starts a call on it. It returns nothing if it is time to look for room again.
func (m *multiplexer) grow(ctx context.Context) (call, error) {
	select {
	case m.connecting <- struct{}{}:
	case <-ctx.Done():
		return nil, nil
	}
	release := sync.OnceFunc(func() { <-m.connecting })
	defer release()
	if c := m.reuse(ctx); c != nil {
		return c, nil
	}
	defer m.growing.Add(-1)
	reservation := &m.session.client.account
	if m.growing.Add(1) > 1 || len(m.links()) > 0 { // a session's only connection needs no more room
		reservation = &account{relay: m.session.relay}
		if m.session.relay.reserve(ctx, reservation, serverCost, m.rested) != nil {
			return nil, nil
		}
	}
	defer reservation.setAside(0)
	if m.speaksHTTP1.Load() {
		release()
	}
	return m.connect(ctx, reservation)
}

// reuse returns nil if no open connection has room.
func (m *multiplexer) reuse(ctx context.Context) call {
	for {
		shared, idle := m.candidates()
		if idle != nil && idle.isQuiet() {
			return &http1Call{multiplexer: m, server: idle, reused: true}
		} else if idle != nil {
			m.drop(idle)
			continue
		}
		for _, server := range shared {
			if c := m.share(ctx, server); c != nil {
				return c
			}
		}
		return nil
	}
}

// share starts a call on a connection of HTTP/2, or returns nil if that has no room.
func (m *multiplexer) share(ctx context.Context, server *link) call {
	c := &http2Call{multiplexer: m, server: server, memory: account{parent: &m.session.client.account}}
	if c.stream = server.streams.Reserve(ctx, &c.memory); c.stream != nil {
		return c
	}
	return nil
}

// candidates takes the newest idle connection, if there is one. It first closes those that are of no more use.
func (m *multiplexer) candidates() (shared []*link, idle *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for dropped := true; dropped; {
		dropped = m.dropIdle(idleTimeout)
	}
	if i := slices.IndexFunc(m.shared, m.isSpent); i >= 0 {
		m.dropLocked(m.shared[i])
		m.shared = slices.Concat(m.shared[:i], m.shared[i+1:])
	}
	if last := len(m.idle) - 1; last >= 0 {
		idle = m.idle[last]
		m.idle = slices.Delete(m.idle, last, last+1)
	}
	return m.shared, idle
}

// dropSpare closes the oldest idle connection if it has been so for idlePatience, and reports whether it did.
func (m *multiplexer) dropSpare() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.dropIdle(idlePatience)
}

func (m *multiplexer) dropIdle(after time.Duration) bool {
	if len(m.idle) == 0 || time.Since(m.open[m.idle[0]]) <= after {
		return false
	}
	m.dropLocked(m.idle[0])
	m.idle = slices.Delete(m.idle, 0, 1)
	return true
}

// isSpent reports whether a connection has no call, and should get none.
func (m *multiplexer) isSpent(server *link) bool {
	idle, usable := true, true
	if server.streams != nil {
		idle, usable = server.streams.State()
	}
	return idle && (!usable || time.Since(m.open[server]) > idleTimeout)
}

// connect adds a connection from the pool, or else a new one, and starts a call on it.
func (m *multiplexer) connect(ctx context.Context, reservation *account) (_ call, err error) {
	s := m.session
	since := s.relay.rechecks.Load()
	server := s.borrow(s.hello, true)
	borrowed := server != nil
	if !borrowed {
		if server, err = s.connect(ctx, s.hello, reservation, "h2", "http/1.1"); err != nil {
			return nil, errors.Join(errUnreachable, err)
		}
		if server.tls.ConnectionState().NegotiatedProtocol == "h2" {
			server.streams = h2.NewClient(server, &s.relay.allowance)
		}
	}
	server.meter.Store(s.tally.meter)
	m.speaksHTTP1.Store(server.streams == nil)
	m.mu.Lock()
	m.open[server] = time.Now()
	m.mu.Unlock()
	if s.ctx.Err() != nil || s.revokedSince(since) {
		m.drop(server)
		return nil, errUnreachable
	}
	if server.streams == nil {
		return &http1Call{multiplexer: m, server: server, reused: borrowed}, nil
	}
	c := m.share(ctx, server)
	if c == nil {
		m.drop(server)
		return nil, h2.ErrRefused
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shared = append(slices.Clip(m.shared), server)
	return c, nil
}

// rest notes that a call has ended, and left its connection fit for another.
func (m *multiplexer) rest(server *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open[server] = time.Now(); server.streams == nil {
		m.idle = append(m.idle, server)
	}
	m.wake()
}

func (m *multiplexer) wake() {
	select {
	case m.rested <- struct{}{}:
	default:
	}
}

func (m *multiplexer) drop(server *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropLocked(server)
}

func (m *multiplexer) dropLocked(server *link) {
	delete(m.open, server)
	server.close()
	m.wake()
}

// links returns the open server connections. A nil *multiplexer has none.
func (m *multiplexer) links() []*link {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.open))
}

// release gives the connections to the pool, or closes them. Every call must have finished.
func (m *multiplexer) release() {
	s := m.session
	mayShare := s.mayShare() && s.inflight.reusable() && s.ctx.Err() == nil
	m.mu.Lock()
	defer m.mu.Unlock()
	for server := range m.open {
		if mayShare && !m.isSpent(server) {
			s.relay.pool.put(s.keyFor(s.hello, true), server)
		} else {
			server.close()
		}
	}
	clear(m.open)
	m.idle = nil // they may serve another client now
}
