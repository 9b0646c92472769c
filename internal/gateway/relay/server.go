package relay

import (
	"errors"
	"os"
	"slices"
	"time"
)

// borrowedPatience is how long a borrowed connection may still be replaced by a new one. A server
// that closed it as the request arrived has said so by then.
const borrowedPatience = 2 * time.Second

// mayShare reports whether the session takes from the pool and gives to it. A proxy may tie a login
// to a connection, so none is shared there.
func (s *session) mayShare() bool { return s.origin.Route != nil && !s.origin.Proxy }

func (s *session) keyFor(r Request, http2 bool) poolKey {
	key := poolKey{route: s.origin.Route, host: r.destination(), http2: http2}
	if !s.isInspected() {
		key.dest = s.origin.Dest.Addr()
	}
	return key
}

// dial connects to the server and starts its direction. The request that is the reason for it must
// already be in flight, so that Recheck finds it.
func (s *session) dial(r Request) error {
	if s.server != nil {
		return nil
	}
	since := s.relay.rechecks.Load()
	server, err := s.connect(s.ctx, r, &s.client.account, "http/1.1")
	if err != nil {
		return err
	}
	if err := s.adopt(server, r); err != nil {
		return err
	}
	if s.revokedSince(since) {
		return errRefused
	}
	s.answering.Go(s.answer)
	return nil
}

func (s *session) adopt(server *link, r Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		server.close()
		return err
	}
	s.server, s.key, s.up.to = server, s.keyFor(r, false), server
	s.down.attach(server, s)
	server.meter.Store(s.tally.meter)
	s.client.setAside(0)
	return nil
}

// sendOnBorrowed sends a whole request on an idle connection of an earlier client, and reports false
// if it must be sent again on a new one. The request must therefore be safe to repeat.
func (s *session) sendOnBorrowed(request []byte, r Request) bool {
	since := s.relay.rechecks.Load()
	server := s.borrow(r, false)
	if server == nil || s.adopt(server, r) != nil {
		return false
	}
	err := errRefused
	if !s.revokedSince(since) {
		_, err = server.Write(request)
	}
	if err == nil {
		_ = server.conn.SetReadDeadline(time.Now().Add(borrowedPatience))
		_, err = s.down.peek(1)
		_ = server.conn.SetReadDeadline(time.Time{})
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.down.err, err = nil, nil
	}
	if err != nil {
		s.takeServer().close()
		return false
	}
	s.answering.Go(s.answer)
	return true
}

// borrow returns an idle connection of an earlier client that can serve r, or nil.
func (s *session) borrow(r Request, http2 bool) *link {
	if !s.mayShare() {
		return nil
	}
	server := s.relay.pool.take(s.keyFor(r, http2))
	if server != nil && (!s.mayBorrow(r, server) || !server.isReady()) {
		server.close()
		return nil
	}
	return server
}

// mayBorrow reports whether this client's request could have gone to the same address.
func (s *session) mayBorrow(r Request, server *link) bool {
	return !s.isInspected() && server.server == s.origin.Dest.Addr() || slices.Contains(s.candidates(r), server.server)
}

func (s *session) takeServer() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	server := s.server
	s.server = nil
	return server
}

// recallServer stops the server's direction once it has to wait, and takes the connection from the
// session. It returns nil if there is none.
func (s *session) recallServer() *link {
	if s.server == nil {
		return nil
	}
	_ = s.server.conn.SetReadDeadline(time.Unix(1, 0))
	s.answering.Wait()
	_ = s.server.conn.SetReadDeadline(time.Time{})
	return s.takeServer()
}

// releaseServer gives the server connection to the pool if it can serve another client, and closes
// it otherwise. No response may still be expected.
func (s *session) releaseServer() {
	switch server := s.recallServer(); {
	case server == nil:
	case s.mayShare() && s.inflight.reusable() && s.ctx.Err() == nil:
		s.relay.pool.put(s.key, server)
	default:
		server.close()
	}
}
