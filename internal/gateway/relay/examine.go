package relay

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/policy"
)

const (
	errOtherHost  unreadable = "the request names another host than its TLS hello did"
	errLoginInURL unreadable = "the URL has a login: send it in a header"
)

var errBodyLost = errors.New("the body was not sent whole")

// clear decides on a request to an inspected host, whatever protocol carried it, and makes its
// header the one that the server is to get. The request named the host in presented.
func (s *session) clear(ctx context.Context, m *Message, presented authority) *Clearance {
	if err := s.checkAuthority(presented); err != nil {
		asked := m.Request
		asked.Host = presented.host
		s.origin.Report(asked, Unreadable)
		return &Clearance{Why: policy.ReasonName.String() + ": " + err.Error()}
	}
	s.inflight.examined.Add(1)
	c := s.origin.Examine(ctx, m)
	s.inflight.examined.Add(-1)
	if c.memory = &s.client.account; !c.Passes || !c.readsBody() {
		return &c
	}
	kept := m.Header[:0]
	for _, field := range m.Header {
		value, keep := inspect.ReadableOffer(field.Name, field.Value)
		if s.isInspected() { // only then has the relay itself verified the server
			if revealed := c.Secrets.Reveal(field.Name, value); revealed != value {
				value = revealed
				m.markSensitive(field.Name)
			}
		}
		if keep {
			kept = append(kept, policy.Field{Name: field.Name, Value: value})
		}
	}
	m.Header = kept
	return &c
}

// markSensitive keeps a field out of HPACK's table, where the size of a later request would confirm
// a guess at its value.
func (m *Message) markSensitive(name string) {
	if m.sensitive == nil {
		m.sensitive = map[string]bool{}
	}
	m.sensitive[name] = true
}

// checkAuthority refuses what a server could hand to another tenant, or take for a credential.
func (s *session) checkAuthority(presented authority) error {
	switch {
	case presented.login:
		return errLoginInURL
	case s.isInspected() && (!sameHost(presented.host, s.hello.Host) || presented.port != 0 && presented.port != s.hello.Port):
		return errOtherHost
	}
	return nil
}

func (c *Clearance) close() {
	if c.Body != nil {
		_ = c.Body.Close()
	}
}

// examine is clear for HTTP/1. It takes the head out of the stream, and leaves the one to send in
// head.edited.
func (s *session) examine(head *requestHead, request Request) *Clearance {
	requestLine, fields, _ := strings.Cut(string(head.text(&s.up)), crlf)
	head.take(&s.up)
	body := &requestBody{bodyReader: bodyReader{in: &s.up, body: head.body}, session: s}
	m := Message{Request: request, Body: body, Header: make([]policy.Field, 0, strings.Count(fields, "\n"))}
	_, m.Query, _ = strings.Cut(requestLine[:strings.LastIndexByte(requestLine, ' ')], "?")
	for line := range strings.SplitSeq(fields, crlf) {
		if name, value, found := strings.Cut(line, ":"); found {
			m.Header = append(m.Header, policy.Field{Name: name, Value: strings.Trim(value, " \t")})
		}
	}
	s.client.raise(&s.headCost, 2*(len(requestLine)+len(fields))+fieldCost*cap(m.Header))
	body.mustInvite = !head.http10 && slices.ContainsFunc(m.Header, isExpectation)

	c := s.clear(s.ctx, &m, head.authority())
	if body.started {
		m.Header = slices.DeleteFunc(m.Header, isExpectation)
	}
	body.mustInvite = false // from here on, that is up to the server
	head.edited = append(append(make([]byte, 0, len(requestLine)+len(fields)+len(m.Header)+len(crlf)), requestLine...), crlf...)
	for _, field := range m.Header {
		head.edited = append(append(append(append(head.edited, field.Name...), ": "...), field.Value...), crlf...)
	}
	head.edited = append(head.edited, crlf...)
	if head.examined = body; c.Body != nil {
		body.replacement = c.Body
	}
	return c
}

func isExpectation(field policy.Field) bool { return strings.EqualFold(field.Name, "expect") }

// requestBody is the body of a request that is examined.
type requestBody struct {
	bodyReader
	session     *session
	mustInvite  bool // the client waits for 100 Continue
	started     bool
	replacement io.Reader
}

func (b *requestBody) Read(into []byte) (int, error) {
	if err := b.start(); err != nil {
		return 0, err
	}
	return b.bodyReader.Read(into)
}

func (b *requestBody) WriteTo(w io.Writer) (int64, error) {
	if err := b.start(); err != nil {
		return 0, err
	}
	return b.bodyReader.WriteTo(w)
}

func (b *requestBody) start() error {
	if !b.started && b.mustInvite {
		if paired, _ := b.session.inflight.awaitAnswers(); !paired {
			return errHangUp
		}
		if _, err := io.WriteString(b.session.client, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return err
		}
	}
	b.started = true
	return nil
}

// forward passes the body. It drops trailers and chunk extensions, which nobody has examined.
func (b *requestBody) forward(declared framing) error {
	var source io.Reader = b
	switch {
	case b.replacement != nil:
		source = b.replacement
	case b.started:
		return errBodyLost
	case !declared.chunked:
		return b.in.forward(declared.length)
	}
	if err := b.in.flush(); err != nil {
		return err
	}
	out := &bodyWriter{out: b.in, chunked: declared.chunked}
	if err := inspect.CopyPromptly(out, source); err != nil {
		return err
	}
	if n, err := b.Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) {
		return errBodyLost
	}
	out.finish(nil)
	return nil
}
