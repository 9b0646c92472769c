package relay

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

func isUnreadable(err error) bool {
	_, is := errors.AsType[unreadable](err)
	return is
}

// mismatch reports a failed name check, and returns cause unless audit mode lets the connection
// go on. It then stands only as long as one that names no host does. A cause that is not the
// client's doing, such as the end of the connection, is just returned.
func (s *session) mismatch(r Request, cause error) error {
	since := s.relay.rechecks.Load()
	if !isUnreadable(cause) || !s.origin.Mismatch(r.destination()).Passes() {
		return cause
	}
	return s.passRestSince(Request{Port: r.Port, Proto: r.Proto}, since)
}

// reject is mismatch on a leg. Not even audit mode lets unread bytes through to the proxy,
// which they could ask for a metadata address, or to an inspected host, whose denials they could
// go round.
func (s *session) reject(l leg, r Request, cause error) error {
	switch {
	case !isUnreadable(cause):
	case l.check.Inspect:
		s.origin.Report(r.destination(), Unreadable)
	case l.check.Proxy:
		s.origin.Mismatch(r.destination())
	default:
		return s.mismatch(r, cause)
	}
	return cause
}

// rejectHead is reject while the server has seen nothing, so that the client can be told why.
func (s *session) rejectHead(l leg, head *requestHead, r Request, cause error) error {
	if err := s.reject(l, r, cause); !isUnreadable(err) {
		return err
	}
	return s.forbid(head, r, policy.ReasonName.String()+": "+cause.Error())
}

// forbid answers 403 once the earlier requests have their responses.
func (s *session) forbid(head *requestHead, r Request, reason string) error {
	if paired, _ := s.inflight.awaitAnswers(); !paired {
		return errHangUp
	}
	return s.reply(head, refused(r, reason))
}

// rejectServer tells the client of a server that does not verify. Any other failure to connect
// resets the client, which then sees a network error as it would without the relay: it would take a
// response for the server's.
func (s *session) rejectServer(head *requestHead, r Request, cause error) error {
	if !isUnverified(cause) {
		return errUnreachable
	}
	s.origin.Report(r, ServerUnverified)
	return s.reply(head, refused(r, unverified(cause)))
}

// reply sends a 403 as the connection's last response.
func (s *session) reply(head *requestHead, text string) error {
	s.releaseServer()
	if _, err := s.client.Write(ownResponse(head.kind, http.StatusForbidden, text)); err != nil {
		return err
	}
	return errHangUp
}

func refused(r Request, reason string) string {
	what := "this request"
	if r.Host != "" {
		what = authority{host: r.Host, port: r.Port}.String()
	}
	return fmt.Sprintf("egressd refused %s (%s)", what, reason)
}

func unverified(cause error) string {
	verification, _ := errors.AsType[*tls.CertificateVerificationError](cause)
	return fmt.Sprintf("%s: this machine does not trust the server: %v", policy.ReasonCertificate, verification.Err)
}

func withheld(r Request, cause error) string {
	return fmt.Sprintf("egressd withheld the answer of %s: %v", r.Host, cause)
}

func ownResponse(to kind, status int, text string) []byte {
	body := printable.String(text) + "\n"
	response := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"X-Content-Type-Options: nosniff\r\nContent-Length: %d\r\nConnection: close\r\n\r\n",
		status, http.StatusText(status), len(body))
	if to != headOnly {
		response = append(response, body...)
	}
	return response
}
