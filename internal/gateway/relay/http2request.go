package relay

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/egressd/egressd/internal/gateway/relay/h2"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

const (
	// maxStreams is how many requests of HTTP/2 may be open on all connections together.
	maxStreams = 512
	// uploadPatience is how long a refusal waits for the end of its request.
	uploadPatience = time.Second
)

// streamRequest is a request that came as a stream of HTTP/2.
type streamRequest struct {
	Message
	client    *h2.Stream
	head      *h2.Request
	presented authority
	kind      kind
	clearance *Clearance
	status    int         // of the response
	sent      atomic.Bool // it no longer waits for room
	uploading bool        // the body has started to leave, so the request cannot be sent again
}

// serveStream has one request judged and relays it. A stream that it leaves unfinished is reset, so
// that the client never takes a cut response for a whole one.
func (s *session) serveStream(client *h2.Stream, head *h2.Request) {
	r := &streamRequest{Message: Message{Request: s.hello, Body: client}, client: client, head: head}
	defer s.relay.streams.Add(-1)
	if s.relay.streams.Add(1) > maxStreams {
		r.reply(http.StatusServiceUnavailable, "egressd has too many requests open at once")
		return
	}
	if err := s.readStreamHead(r); err != nil {
		s.origin.Report(s.hello, Unreadable)
		r.refuse(refused(s.hello, policy.ReasonName.String()+": "+err.Error()))
		return
	}
	since := s.relay.rechecks.Load()
	r.clearance = s.clear(client.Context(), &r.Message, r.presented)
	defer r.clearance.close()
	if !r.clearance.Passes {
		r.refuse(refused(s.hello, r.clearance.Why))
		return
	}
	s.inflight.openStream(r)
	defer s.inflight.closeStream(r)
	if s.revokedSince(since) {
		return
	}
	s.tally.turnTo(s.hello)
	err := s.multiplexer.forward(r)
	switch code, isReset := errors.AsType[h2.ResetError](err); {
	case err == nil:
	case isReset:
		client.Reset(http2.ErrCode(code)) // such as HTTP_1_1_REQUIRED, on which a client tries that
	case errors.Is(err, h2.ErrRefused):
		client.Reset(http2.ErrCodeRefusedStream) // the client may send it again
	case isUnverified(err):
		s.origin.Report(r.Request, ServerUnverified)
		r.refuse(refused(s.hello, unverified(err)))
	case errors.Is(err, errUnreachable) && client.Context().Err() == nil && len(s.multiplexer.links()) == 0:
		s.reset() // the client sees a network error, and has no response on its way to lose
	}
}

// readStreamHead fills in the message. It holds the request to the syntax of HTTP/1.1, which the
// server may speak.
func (s *session) readStreamHead(r *streamRequest) (err error) {
	if r.head.TooLong {
		return errTooLong
	}
	var line requestHead
	err = line.parseRequestLine([]byte(r.head.Method + " " + r.head.Path + " HTTP/1.1"))
	if err != nil || line.kind == connect || line.target.host != "" {
		return cmp.Or[error](err, errNotHTTP)
	}
	r.Method, r.Path, r.HasBody, r.kind = line.method, line.path, r.head.Length != 0, line.kind
	_, r.Query, _ = strings.Cut(r.head.Path, "?")
	if err := s.readStreamFields(r); err != nil {
		return err
	}
	r.presented, err = parseDestination(r.head.Authority)
	return err
}

func (s *session) readStreamFields(r *streamRequest) error {
	var body framing
	var cookies []string
	mustInvite, text := false, make([]byte, 0, 256)
	r.Header = make([]policy.Field, 0, len(r.head.Fields))
	for _, field := range r.head.Fields {
		text = append(append(append(text[:0], field.Name...), ':'), field.Value...)
		f, value, err := parseField(text)
		if err != nil {
			return err
		}
		if body.note(f, value); f == loginField && isConnectionLogin(value) {
			s.inflight.tie()
		}
		if field.Sensitive {
			r.markSensitive(field.Name)
		}
		switch trimmed := strings.Trim(field.Value, " \t"); {
		case f == hostField:
			if r.head.Authority = cmp.Or(r.head.Authority, trimmed); r.head.Authority != trimmed {
				return errTwoHosts
			}
		case field.Name == "cookie": // HTTP/2 may split them, and HTTP/1.1 may not
			cookies = append(cookies, trimmed)
		case field.Name == "expect" && isWord(value, "100-continue"):
			mustInvite = r.HasBody
		default:
			r.Header = append(r.Header, policy.Field{Name: field.Name, Value: trimmed})
		}
	}
	if cookies != nil {
		r.Header = append(r.Header, policy.Field{Name: "cookie", Value: strings.Join(cookies, "; ")})
	}
	if mustInvite { // the body goes no further than the relay until the request has passed
		_ = r.client.WriteHead([]h2.Field{statusField(http.StatusContinue)}, false)
	}
	return body.check(false)
}

// refuse lets an upload end first, if it does so soon. A stream that is answered earlier is reset,
// and curl then reports that in place of the answer.
func (r *streamRequest) refuse(text string) {
	if r.head.Length != 0 {
		defer time.AfterFunc(uploadPatience, r.client.StopReading).Stop()
		_, _ = r.client.WriteTo(io.Discard)
	}
	r.reply(http.StatusForbidden, text)
}

// reply sends a response of the relay's own. After an error there is nobody to tell.
func (r *streamRequest) reply(status int, text string) {
	body := printable.String(text) + "\n"
	_ = r.client.WriteHead([]h2.Field{
		statusField(status), {Name: "content-type", Value: "text/plain; charset=utf-8"},
		{Name: "x-content-type-options", Value: "nosniff"}, {Name: "content-length", Value: strconv.Itoa(len(body))},
	}, false)
	if r.head.Method != http.MethodHead {
		_, _ = io.WriteString(r.client, body)
	}
	_ = r.client.End(nil)
}

func statusField(status int) h2.Field { return h2.Field{Name: ":status", Value: strconv.Itoa(status)} }
