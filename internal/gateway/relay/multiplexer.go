package relay

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
)

var errUnreachable = errors.New("the server cannot be reached")

// multiplexer carries the requests of one HTTP/2 client at a time to its host: on one connection if
// the server speaks HTTP/2 too, and on several if not.
type multiplexer struct {
	transport *http.Transport
	owner     atomic.Pointer[session] // nil in the pool

	// The first request goes alone until it has a connection, or each would dial its own.
	first     sync.Mutex
	connected atomic.Bool

	mu     sync.Mutex
	open   map[*link]struct{}
	closed bool
}

func newMultiplexer() *multiplexer {
	m := &multiplexer{open: map[*link]struct{}{}}
	m.transport = &http.Transport{
		DialTLSContext: m.dial, ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConnsPerHost: maxStreamsEach, IdleConnTimeout: idleTimeout, MaxResponseHeaderBytes: 4 * maxHead,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, MaxReceiveBufferPerConnection: 16 << 20},
	}
	return m
}

func (s *session) borrowMultiplexer() *multiplexer {
	var m *multiplexer
	if s.mayShare() {
		m, _ = s.relay.pool.take(s.keyFor(s.hello, true)).(*multiplexer)
	}
	if m != nil && slices.ContainsFunc(m.links(), func(l *link) bool { return !s.mayBorrow(s.hello, l) }) {
		m.close()
		m = nil
	}
	if m == nil {
		m = newMultiplexer()
	}
	m.passTo(s, s.tally.meter)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.multiplexer = m
	return m
}

func (s *session) releaseMultiplexer() {
	s.mu.Lock()
	m := s.multiplexer
	s.multiplexer = nil
	s.mu.Unlock()
	if m.passTo(nil, nil); s.mayShare() && s.inflight.reusable() && s.ctx.Err() == nil && m.size() > 0 {
		s.relay.pool.put(s.keyFor(s.hello, true), m)
	} else {
		m.close()
	}
}

func (m *multiplexer) passTo(owner *session, meter *meter) {
	m.owner.Store(owner)
	for _, l := range m.links() {
		l.meter.Store(meter)
	}
}

func (m *multiplexer) roundTrip(r *http.Request) (*http.Response, error) {
	if !m.connected.Load() {
		m.first.Lock()
		release := sync.OnceFunc(m.first.Unlock)
		defer release()
		r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
			m.connected.Store(true)
			release()
		}}))
	}
	return m.transport.RoundTrip(r)
}

func (m *multiplexer) dial(context.Context, string, string) (net.Conn, error) {
	s := m.owner.Load()
	if s == nil {
		return nil, net.ErrClosed
	}
	s.relay.trimMultiplexers()
	since := s.relay.rechecks.Load()
	server, err := s.connect(s.hello, "h2", "http/1.1")
	if err != nil {
		return nil, errors.Join(errUnreachable, err)
	}
	server.onClose = func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.open, server)
	}
	m.mu.Lock()
	m.open[server] = struct{}{}
	closed := m.closed
	m.mu.Unlock()
	if closed || s.revokedSince(since) {
		return nil, errors.Join(errUnreachable, server.tls.Close())
	}
	return server.tls, nil
}

// trimMultiplexers closes their idle connections once there are more than the open requests can need.
func (r *Relay) trimMultiplexers() {
	const every = maxStreams / 4 // dials, since counting takes a walk of all sessions
	if r.multiplexerDials.Add(1)%every != 0 {
		return
	}
	var all []*multiplexer
	open := 0
	for _, s := range r.snapshot() {
		s.mu.Lock()
		if m := s.multiplexer; m != nil {
			all, open = append(all, m), open+m.size()
		}
		s.mu.Unlock()
	}
	for _, m := range all {
		if open > maxStreams {
			m.transport.CloseIdleConnections()
		}
	}
}

func (m *multiplexer) size() int { return len(m.links()) }

// links returns the open server connections. A nil *multiplexer has none.
func (m *multiplexer) links() []*link {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.open))
}

func (m *multiplexer) close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for _, l := range m.links() {
		l.close()
	}
}
