// Package relay holds plain HTTP, inspected TLS and traffic to a corporate proxy to the policy. It
// reads every request on a connection, asks for a decision, and forwards those that pass.
package relay

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/policy"
)

// Request is something that a client asks for on a relayed connection.
type Request struct {
	// Host is the host as presented, in any spelling, or "" if none can be read.
	Host string
	Port uint16
	// Proto is HTTP for a plain request, TLS for a hello or a request inside TLS, and TCP for a
	// CONNECT line.
	Proto policy.Proto

	// These describe an HTTP request. Path is as it was sent, without the query.
	Method, Path     string
	HasBody, Upgrade bool

	// Server is where the request went, if that is not where the client connected to.
	Server netip.Addr
}

// destination is the request without what it asks of its host.
func (r Request) destination() Request { return Request{Host: r.Host, Port: r.Port, Proto: r.Proto} }

// Message is a request to an inspected host, whatever protocol carried it.
type Message struct {
	Request
	Query string
	// Header is what the server will get, so Examine may remove lines.
	Header []policy.Field
	// Body has no chunk framing. If Examine reads from it, it must set Clearance.Body.
	Body io.Reader

	sensitive map[string]bool // by the field's name
}

// Clearance is the answer for a Message. The zero value refuses.
type Clearance struct {
	Passes bool
	// Why explains a refusal to the client.
	Why string
	// Body, if set, is sent in place of the message's own, and has the same bytes.
	Body io.ReadCloser
	// Secrets are the host's. Their echoes are taken out of the response, and their values go into
	// the request if the relay itself has verified the server.
	Secrets *inspect.Secrets
	// Frames, if set, carries what the client sends after an upgrade.
	Frames func(server io.Writer, client io.Reader) error
	// Observe, if set, sees the response's body before the client does.
	Observe func(status int, body []byte)
	// DropCookies removes Set-Cookie from the response.
	DropCookies bool

	memory *account // the session's
}

// Fault is a cause for which the relay refuses an inspected connection in every mode.
type Fault uint8

// The faults.
const (
	ClientDistrusts  Fault = iota // the client does not accept the guard's certificate
	ClientLeft                    // it left after the certificate with no word, as a spare connection does too
	ServerUnverified              // the server's certificate does not verify
	Unreadable                    // a request cannot be read with certainty, or names another host than its hello
)

// Origin ties one connection to its destination and to the policy. The relay may call its
// functions from several goroutines at once.
type Origin struct {
	// Dest is what the client connected to.
	Dest netip.AddrPort
	// Proxy says that Dest is the corporate proxy.
	Proxy bool
	// Inspected says that Dest is the address of an inspected host.
	Inspected bool
	// Route is a comparable value. Clients with equal routes may take over each other's idle server
	// connections, and one with none shares nothing.
	Route any
	// Addresses returns those that are granted to the request's host, or to the proxy, and at which
	// the policy allows it. The relay dials no others but Dest.
	Addresses func(r Request) []netip.Addr
	// Dial connects as the client would have.
	Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)

	// Judge decides on a destination and reports its own events. It may block while a person is
	// asked, until ctx ends. Decision.Check says whether the host is inspected and, for a CONNECT,
	// what the tunnel must open with.
	Judge func(ctx context.Context, r Request) policy.Decision
	// Mismatch reports a failure of the name check that the relay found itself, such as a hello
	// for another name than CONNECT's or an unreadable request. Audit mode lets those pass.
	Mismatch func(r Request) policy.Verdict
	// Stands is a second look at a request that passed, for Recheck.
	Stands func(r Request) policy.Decision
	// Count is told, at least each second, of the traffic since its last call.
	Count func(r Request, traffic event.Traffic)

	// Certificates returns the configuration with which to answer the hello for an inspected host.
	Certificates func() (*tls.Config, error)
	// Examine decides on each request to an inspected host, and reports its own events.
	Examine func(ctx context.Context, m *Message) Clearance
	// Report records a refusal that is the relay's own.
	Report func(r Request, fault Fault)
}
