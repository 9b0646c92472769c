package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// lingerTimeout is how long a client may go on sending after its last response. Closing on
// unread bytes is a reset, and many clients would report that in place of the response.
const lingerTimeout = 5 * time.Second

// errHangUp ends a connection in good order: the client gets the rest of what the server sends.
var errHangUp = errors.New("no more requests can be forwarded")

// session is one client connection, with its server connection once a request has passed.
type session struct {
	relay     *Relay
	origin    Origin
	ctx       context.Context
	cancel    context.CancelFunc
	ended     chan struct{} // closed once the session has freed its memory
	lastHeard atomic.Int64  // by clock
	queued    atomic.Bool   // it waits for room in the budget
	retired   atomic.Bool   // the relay is closing it between requests
	uploading atomic.Bool   // the body of a request of HTTP/1 is being passed
	site      site          // set under the relay's lock, once it has asked for room
	inflight  inflight
	tally     tally

	client    *link
	up, down  stream // from the client, and from the server
	answering sync.WaitGroup
	halfDone  atomic.Bool // one direction has reached its end

	// These are set before the first server connection that needs them.
	hello       Request // what the relay answered itself, if the session is inspected TLS
	connectHead []byte  // the CONNECT that opens another tunnel like the session's own
	key         poolKey // what the server connection is for

	headCost, pipelineCost int // the most memory that one head, and the unanswered requests, have taken

	frames func(server io.Writer, client io.Reader) error // carries what follows an upgrade, if set

	mu          sync.Mutex
	server      *link        // written only by run's goroutine, which may read it unlocked
	multiplexer *multiplexer // in place of server, for HTTP/2
	tunnel      *link        // through the proxy, and not used yet
}

func newSession(r *Relay, conn net.Conn, o Origin) (*session, error) {
	client, err := r.newLink(conn)
	if err != nil {
		return nil, err
	}
	s := &session{relay: r, origin: o, client: client, ended: make(chan struct{})}
	s.inflight.changed.L = &s.inflight.mu
	s.tally.count, s.tally.meter = o.Count, &meter{}
	s.up.attach(client, s)
	s.down.to = client
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *session) heard() { s.lastHeard.Store(int64(clock())) }

func (s *session) isInspected() bool { return s.hello != Request{} }

// run carries the client's direction, and returns when both have ended.
func (s *session) run() {
	defer s.cancel()
	if s.origin.Inspected { // a connection waits at the least cost before any of it is read
		_ = s.reserveInspection("") // after an error the first read fails too
	}
	err := s.serve(s.firstLeg())
	s.up.releaseBuffer()
	if s.mayShare() && s.inflight.reusable() {
		s.releaseServer()
	}
	switch {
	case errors.Is(err, io.EOF):
		s.passOnEOF(s.client, s.server)
	case errors.Is(err, errHangUp), errors.Is(err, errUndeliverable):
		s.hangUp() // a server that has stopped reading may have said why
	default:
		s.reset()
	}
	s.answering.Wait()
	s.client.close()
	for _, server := range s.servers() {
		server.close()
	}
	s.tally.report()
}

// passOnEOF half-closes, unless both directions have ended and closing will say all the rest.
func (s *session) passOnEOF(from, to *link) {
	if bothEnded := s.halfDone.Swap(true); to != nil && (!bothEnded || to.tls != nil) {
		to.closeWrite(!from.ended)
	}
}

func (s *session) hangUp() {
	if s.server != nil {
		s.server.closeWrite(true)
	}
	var discarding sync.WaitGroup
	discarding.Go(func() {
		if _, err := io.Copy(io.Discard, s.client.conn); errors.Is(err, syscall.ECONNRESET) {
			s.reset()
		}
	})
	s.answering.Wait()
	s.linger()
	discarding.Wait()
}

// linger tells the client that nothing more will come, and limits the wait for its own end.
func (s *session) linger() {
	s.client.closeWrite(true)
	_ = s.client.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
}

// reset ends the session at once, from any goroutine. The client goes first, so that it is
// never told of the server's end as if that were orderly.
func (s *session) reset() {
	s.client.reset()
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, server := range s.serversLocked() {
		server.reset()
	}
}

// servers returns every server connection that the session holds.
func (s *session) servers() []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serversLocked()
}

func (s *session) serversLocked() []*link {
	return slices.DeleteFunc(append(s.multiplexer.links(), s.server, s.tunnel), func(l *link) bool { return l == nil })
}

// stands asks again about everything that the session serves, at every address that serves it.
func (s *session) stands() bool {
	addrs := []netip.Addr{{}}
	for _, server := range s.servers() {
		if server.server != s.origin.Dest.Addr() && !slices.Contains(addrs, server.server) {
			addrs = append(addrs, server.server)
		}
	}
	requests, raw := s.inflight.current()
	// A connection that passes unread must end when its host becomes inspected. What follows an
	// upgrade is the exception, as the request for it was read.
	unread := raw && !slices.ContainsFunc(requests, func(r Request) bool { return r.Upgrade })
	for _, r := range requests {
		for _, r.Server = range addrs {
			decision := s.origin.Stands(r)
			if !decision.Verdict.Passes() || decision.Check.Inspect && unread {
				return false
			}
		}
	}
	return true
}
