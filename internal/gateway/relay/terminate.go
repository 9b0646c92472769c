package relay

import (
	"crypto/tls"
	"errors"
	"io"

	"github.com/egressd/egressd/policy"
)

// alertSize is the length of a TLS alert in the clear. A server that sent no more showed no certificate.
const alertSize = recordHeader + 2

// terminate answers a hello that has passed, and serves the requests inside. The server is not
// dialled until one of them passes too.
func (s *session) terminate(hello Request, rechecks uint64) error {
	s.inflight.open(hello, false)
	if s.revokedSince(rechecks) {
		return errRefused
	}
	config, err := s.origin.Certificates()
	if err != nil {
		return err
	}
	if err := s.setTunnelAside(); err != nil {
		return err
	}
	if err := s.reserveInspection(hello.Host); err != nil {
		return err
	}
	s.hello, s.client.tls = hello, tls.Server(s.client.startTLS(s.up.unread()), config)
	s.up.attach(s.client, s)
	before := s.client.sent
	if err := s.client.tls.Handshake(); err != nil {
		if sawCertificate := s.client.sent-before > alertSize; sawCertificate {
			s.reportFailedHandshake(err)
		}
		return io.EOF // a reset could overtake the alert
	}
	if s.client.tls.ConnectionState().NegotiatedProtocol == "h2" {
		return s.serveHTTP2()
	}
	if _, err := s.up.peek(1); isDeparture(err) && (s.client.ended || !errors.Is(err, io.EOF)) {
		s.reportSilence() // one that only looks at the certificate ends with TLS's closing alert
	}
	inside := leg{check: policy.Check{HTTP: true, Inspect: true}, via: hello}
	next, err := s.serveRequests(inside)
	if err != nil {
		return err
	}
	return s.serve(next)
}

// setTunnelAside keeps a tunnel through the proxy for the relay's own handshake with the server.
func (s *session) setTunnelAside() error {
	tunnel := s.recallServer()
	s.mu.Lock()
	s.tunnel = tunnel
	s.mu.Unlock()
	s.inflight.update(func() { s.inflight.switched = false })
	if paired, _ := s.inflight.awaitAnswers(); !paired { // something has spoken before the hello
		return errRefused
	}
	return s.ctx.Err()
}

// isUnverified reports whether err says that a server's certificate did not verify.
func isUnverified(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}
