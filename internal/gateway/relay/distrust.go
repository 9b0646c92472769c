package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// silencePatience is how long a client that dropped one connection has to show its trust on another.
const silencePatience = 250 * time.Millisecond

// isDeparture reports whether err says that the peer closed the connection.
func isDeparture(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// reportFailedHandshake is for a handshake that failed after the guard's certificate.
func (s *session) reportFailedHandshake(err error) {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed): // those are the relay's doing
	case isDeparture(err):
		s.reportSilence()
	default:
		s.origin.Report(s.hello, ClientDistrusts)
	}
}

// reportSilence is for a client that saw the certificate and left with no alert and no request. Node
// and GnuTLS do that when they distrust it. So does a client that opened more connections than it needs.
func (s *session) reportSilence() {
	select {
	case <-time.After(silencePatience):
	case <-s.ctx.Done():
	}
	s.origin.Report(s.hello, ClientLeft)
}
