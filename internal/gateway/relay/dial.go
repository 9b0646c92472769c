package relay

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"
)

const (
	// dialTimeout stands in for the client's own, which was met when it reached the relay.
	dialTimeout = 30 * time.Second
	// attemptDelay is how long one address has before the next is tried too, as in RFC 8305.
	attemptDelay = 250 * time.Millisecond
)

var errNoAddress = errors.New("no address has been looked up for the name")

// candidates returns the addresses that may serve r, in the order in which to try them. The client
// cannot fall back by itself, since its connection to the relay always succeeds.
func (s *session) candidates(r Request) []netip.Addr {
	dest, granted := s.origin.Dest.Addr(), s.origin.Addresses(r.destination())
	switch {
	case slices.Contains(granted, dest):
		return alternateFamilies(dest, granted)
	case !s.isInspected() || s.origin.Proxy:
		return []netip.Addr{dest}
	case len(granted) > 0:
		return alternateFamilies(granted[0], granted)
	}
	return nil
}

// alternateFamilies starts with first, and then takes IPv4 and IPv6 in turn.
func alternateFamilies(first netip.Addr, addrs []netip.Addr) []netip.Addr {
	ordered := []netip.Addr{first}
	rest := slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool { return addr == first })
	for len(rest) > 0 {
		next := max(0, slices.IndexFunc(rest, func(addr netip.Addr) bool { return addr.Is4() != ordered[len(ordered)-1].Is4() }))
		ordered = append(ordered, rest[next])
		rest = slices.Delete(rest, next, next+1)
	}
	return ordered
}

// attempt is the outcome of dialling one address.
type attempt struct {
	conn net.Conn
	addr netip.Addr
	err  error
}

// dialFirst returns the first connection that any of the addresses accepts.
func (s *session) dialFirst(ctx context.Context, addrs []netip.Addr) attempt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes, over := make(chan attempt), make(chan struct{})
	defer close(over)
	try := func(addr netip.Addr) {
		s.client.Hold(attemptCost)
		defer s.client.Hold(-attemptCost)
		conn, err := s.origin.Dial(ctx, netip.AddrPortFrom(addr, s.origin.Dest.Port()))
		select {
		case outcomes <- attempt{conn, addr, err}:
		case <-over:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	var firstErr error
	for running := 0; running > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go try(addrs[0])
			running, addrs, next = running+1, addrs[1:], time.After(attemptDelay)
		}
		select {
		case outcome := <-outcomes:
			if outcome.err == nil {
				return outcome
			}
			running, firstErr = running-1, cmp.Or(firstErr, outcome.err)
		case <-next:
		}
	}
	return attempt{err: cmp.Or(firstErr, errNoAddress)}
}

// connect opens a server connection for r. For an inspected session it verifies the server as the
// hello's host, offers these protocols, and takes over the room that was set aside on reservation.
func (s *session) connect(ctx context.Context, r Request, reservation *account, protocols ...string) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	server, err := s.connectTCP(ctx, r)
	if err != nil || !s.isInspected() {
		return server, err
	}
	reservation.setAside(0)
	server.setAside(serverCost)
	defer server.setAside(0)
	server.tls = tls.Client(server.startTLS(nil), &tls.Config{
		ServerName: s.hello.Host, NextProtos: protocols, MinVersion: tls.VersionTLS12,
		RootCAs: s.relay.roots, ClientSessionCache: s.relay.sessionCache,
	})
	if err := server.tls.HandshakeContext(ctx); err != nil {
		server.close()
		return nil, err
	}
	return server, nil
}

func (s *session) connectTCP(ctx context.Context, r Request) (*link, error) {
	if tunnel := s.takeTunnel(); tunnel != nil {
		return tunnel, nil
	}
	dialled := s.dialFirst(ctx, s.candidates(r))
	if dialled.err != nil {
		return nil, dialled.err
	}
	server, err := s.relay.newLink(dialled.conn)
	if err != nil {
		return nil, err
	}
	server.server = dialled.addr
	server.meter.Store(s.tally.meter)
	if s.isInspected() && s.origin.Proxy {
		if err := s.reopenTunnel(ctx, server); err != nil {
			server.close()
			return nil, err
		}
	}
	return server, nil
}

// takeTunnel returns the tunnel that the client opened, if it is still unused and open.
func (s *session) takeTunnel() *link {
	s.mu.Lock()
	tunnel := s.tunnel
	s.tunnel = nil
	s.mu.Unlock()
	if tunnel != nil && !tunnel.isQuiet() {
		tunnel.close()
		return nil
	}
	return tunnel
}

// reopenTunnel repeats the client's CONNECT. A client of HTTP/2 can need several connections to a
// server that speaks only HTTP/1.1, and outlast the first.
func (s *session) reopenTunnel(ctx context.Context, proxy *link) error {
	defer context.AfterFunc(ctx, proxy.close)()
	if _, err := proxy.Write(s.connectHead); err != nil {
		return err
	}
	//nolint:bodyclose // what follows the head is the tunnel
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(proxy.conn, maxHead)), &http.Request{Method: http.MethodConnect})
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("the proxy answered %d", response.StatusCode)
	}
	return err
}
