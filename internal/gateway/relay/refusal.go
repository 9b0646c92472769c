package relay

import (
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
	if !isUnreadable(cause) || !s.origin.Mismatch(r) {
		return cause
	}
	r.Host = ""
	return s.passRestSince(r, since)
}

// rejectHTTP is mismatch for HTTP. Not even audit mode lets unread bytes through to the proxy,
// as they could ask it for the floor.
func (s *session) rejectHTTP(l leg, r Request, cause error) error {
	if !l.check.Proxy {
		return s.mismatch(r, cause)
	}
	if isUnreadable(cause) {
		s.origin.Mismatch(r)
	}
	return cause
}

// rejectHead is rejectHTTP while the server has seen nothing, so that the client can be told why.
func (s *session) rejectHead(l leg, head *requestHead, r Request, cause error) error {
	if err := s.rejectHTTP(l, r, cause); !isUnreadable(err) {
		return err
	}
	return s.forbid(head, r, policy.ReasonName.String()+": "+cause.Error())
}

// forbid answers 403 once the earlier requests have their responses.
func (s *session) forbid(head *requestHead, r Request, reason string) error {
	if paired, _ := s.ledger.awaitAnswers(); !paired {
		return errHangUp
	}
	what := "this request"
	if r.Host != "" {
		what = authority{host: r.Host, port: r.Port}.String()
	}
	return s.reply(head, http.StatusForbidden, fmt.Sprintf("egressd refused %s (%s)", what, reason))
}

func (s *session) reportUnreachable(head *requestHead, cause error) error {
	return s.reply(head, http.StatusBadGateway, fmt.Sprintf("egressd could not reach %s (%v)", s.origin.Dest, cause))
}

// reply sends the connection's last response.
func (s *session) reply(head *requestHead, status int, text string) error {
	body := printable.String(text) + "\n"
	response := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"X-Content-Type-Options: nosniff\r\nContent-Length: %d\r\nConnection: close\r\n\r\n",
		status, http.StatusText(status), len(body))
	if head.kind != headOnly {
		response = append(response, body...)
	}
	if _, err := s.client.Write(response); err != nil {
		return err
	}
	if s.server != nil {
		_ = s.server.Close()
	}
	return errHangUp
}
