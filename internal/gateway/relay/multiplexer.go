package relay

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// maxWideStreams is how many requests of all clients together may be in the wide lane.
const maxWideStreams = 24

var errUnreachable = errors.New("the server cannot be reached")

// lane is a way to the server. In HTTP/2 the relay must hold a whole window of any response that
// its client does not read, and a download is fast only with a large window. So few requests get one.
type lane int

const (
	wide   lane = iota // HTTP/2 with a large window
	older              // HTTP/1.1, where the kernel holds what is unread
	narrow             // HTTP/2 with a small window, for the calls that cannot use HTTP/1.1
)

// multiplexer carries the requests of one HTTP/2 client at a time to its host: on one connection if
// the server speaks HTTP/2 too, and on several if not.
type multiplexer struct {
	lanes [3]*http.Transport
	owner atomic.Pointer[session] // nil in the pool

	// The first request goes alone until it has a connection, or each would dial its own.
	first     sync.Mutex
	connected atomic.Bool
	isOlder   atomic.Bool // the server has chosen HTTP/1.1, so all lanes are alike

	mu     sync.Mutex
	open   map[*link]struct{}
	closed bool
}

func newMultiplexer() *multiplexer {
	m := &multiplexer{open: map[*link]struct{}{}}
	m.lanes[wide], m.lanes[older], m.lanes[narrow] = m.transport(1<<20, "h2"), m.transport(0), m.transport(64<<10, "h2")
	return m
}

func (m *multiplexer) transport(window int, protocols ...string) *http.Transport {
	protocols = append(protocols, "http/1.1")
	return &http.Transport{
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return m.dial(protocols) },
		ForceAttemptHTTP2: window > 0, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window}, DisableCompression: true,
		MaxIdleConnsPerHost: maxStreamsEach, IdleConnTimeout: idleTimeout, MaxResponseHeaderBytes: 4 * maxHead,
	}
}

// chooseLane returns with it what to call when the response has ended.
func (r *Relay) chooseLane(request *http.Request) (_ lane, done func()) {
	if r.wideStreams.Add(1) <= maxWideStreams {
		return wide, func() { r.wideStreams.Add(-1) }
	}
	r.wideStreams.Add(-1)
	if request.ContentLength < 0 || strings.HasPrefix(request.Header.Get("Content-Type"), "application/grpc") {
		return narrow, func() {}
	}
	return older, func() {}
}

func (s *session) borrowMultiplexer() *multiplexer {
	s.relay.hold(&s.relay.multiplexed, maxMultiplexed, s)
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

func (m *multiplexer) roundTrip(r *http.Request, by lane) (*http.Response, error) {
	if !m.connected.Load() {
		m.first.Lock()
		release := sync.OnceFunc(m.first.Unlock)
		defer release()
		r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
			m.connected.Store(true)
			release()
		}}))
	}
	if m.isOlder.Load() {
		by = wide
	}
	return m.lanes[by].RoundTrip(r)
}

func (m *multiplexer) dial(protocols []string) (net.Conn, error) {
	s := m.owner.Load()
	if s == nil {
		return nil, net.ErrClosed
	}
	s.relay.trimMultiplexers()
	since := s.relay.rechecks.Load()
	server, err := s.connect(s.hello, protocols...)
	if err != nil {
		return nil, errors.Join(errUnreachable, err)
	}
	if len(protocols) > 1 {
		m.isOlder.Store(server.tls.ConnectionState().NegotiatedProtocol != "h2")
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
	if open <= maxStreams {
		return
	}
	for _, m := range all {
		for _, transport := range m.lanes {
			transport.CloseIdleConnections()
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
