// Package relay holds plain HTTP, and traffic to a corporate proxy, to the policy. It reads
// every request on a connection, asks for a decision, and forwards the same bytes to the one
// address that the client connected to.
package relay

import (
	"context"
	"net"
	"net/netip"

	"github.com/egressd/egressd/policy"
)

// Request is something that a client asks for on a relayed connection.
type Request struct {
	// Host is the host as presented, in any spelling, or "" if none can be read.
	Host string
	Port uint16
	// Proto is HTTP for a request, TLS for a hello and TCP for a CONNECT line.
	Proto policy.Proto
}

// Origin ties one connection to its destination and to the policy. The relay may call its
// functions from several goroutines at once.
type Origin struct {
	// Dest is what the client connected to.
	Dest netip.AddrPort
	// Proxy says that Dest is the corporate proxy.
	Proxy bool
	// Dial connects to Dest, the only place that the relay ever dials.
	Dial func(ctx context.Context) (net.Conn, error)
	// Judge decides a request and reports its own events. It may block while a person is asked,
	// until ctx ends. For a CONNECT, Decision.Check says what the tunnel must open with.
	Judge func(ctx context.Context, r Request) policy.Decision
	// Mismatch reports a failure of the name check that the relay found itself, such as a hello
	// for another name than CONNECT's or an unreadable request. It returns true in audit mode.
	Mismatch func(r Request) (pass bool)
	// Stands is a silent second look at a request that passed, for Recheck.
	Stands func(r Request) bool
}
