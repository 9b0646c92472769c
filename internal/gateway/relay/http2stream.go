package relay

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

const (
	// maxStreams is how many requests of HTTP/2 may be open on all connections together.
	maxStreams = 512
	// maxStreamsEach is how many may be open on one.
	maxStreamsEach = 100
	// smallBody is the length up to which a response's head waits to leave with its body.
	smallBody = 4 << 10
	// uploadPatience is how long a refusal waits for the end of its request.
	uploadPatience = time.Second
)

var hopByHop = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade"}

// serveStream relays one request. It aborts the stream, and so never ends it in good order, if
// anything goes wrong on the server's side.
func (s *session) serveStream(w http.ResponseWriter, r *http.Request, m *multiplexer) {
	s.heard()
	defer s.relay.streams.Add(-1)
	if s.relay.streams.Add(1) > maxStreams {
		writeOwn(w, http.StatusServiceUnavailable, "egressd has too many requests open at once")
		return
	}
	message, presented, err := s.messageOf(r)
	if err != nil {
		s.origin.Report(s.hello, Unreadable)
		refuseStream(w, r, refused(s.hello, policy.ReasonName.String()+": "+err.Error()))
		return
	}
	since := s.relay.rechecks.Load()
	c := s.clear(r.Context(), message, presented)
	defer c.close()
	if !c.Passes {
		refuseStream(w, r, refused(s.hello, c.Why))
		return
	}
	defer s.inflight.closeStream(&message.Request)
	if !s.inflight.openStream(&message.Request) || s.revokedSince(since) {
		panic(http.ErrAbortHandler)
	}
	s.tally.turnTo(s.hello)
	by, done := s.relay.chooseLane(r)
	defer done()
	response, err := m.roundTrip(s.outgoing(r, message, c), by)
	if isUnverified(err) {
		s.origin.Report(message.Request, ServerUnverified)
		refuseStream(w, r, refused(s.hello, unverified(err)))
		return
	}
	if err == nil {
		defer response.Body.Close()
		err = s.sendResponse(w, response, c)
	}
	if errors.Is(err, errUnreachable) {
		s.reset()
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

// messageOf holds a request to the syntax of HTTP/1.1, which the server may speak.
func (s *session) messageOf(r *http.Request) (*Message, authority, error) {
	var head requestHead
	err := head.parseRequestLine([]byte(r.Method + " " + r.RequestURI + " HTTP/1.1"))
	if err != nil || head.kind == connect || head.target.host != "" {
		return nil, authority{}, cmp.Or[error](err, errNotHTTP)
	}
	presented, err := parseDestination(r.Host)
	if err != nil {
		return nil, authority{}, err
	}
	m := &Message{Request: s.hello, Query: r.URL.RawQuery, Body: r.Body}
	m.Method, m.Path, m.HasBody = head.method, head.path, r.ContentLength != 0
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			f, _, err := parseField([]byte(name + ":" + value))
			switch {
			case err != nil:
				return nil, authority{}, err
			case f == hostField && value != r.Host:
				return nil, authority{}, errTwoHosts
			case f == loginField && isConnectionLogin([]byte(value)):
				s.inflight.tie()
			}
			m.Header = append(m.Header, policy.Field{Name: name, Value: value})
		}
	}
	return m, presented, nil
}

// outgoing is the request for the server, with the path that was judged and no header of Go's own.
func (s *session) outgoing(r *http.Request, m *Message, c *Clearance) *http.Request {
	out := &http.Request{
		Method: r.Method, Host: r.Host, Header: make(http.Header, len(m.Header)+1), ContentLength: r.ContentLength, Body: r.Body,
		URL: &url.URL{Scheme: "https", Host: s.hello.Host, Opaque: m.Path, RawQuery: m.Query, ForceQuery: r.URL.ForceQuery},
	}
	if strings.HasPrefix(m.Path, "//") { // as Opaque, that would name a host
		out.URL.Opaque, out.URL.Path, out.URL.RawPath = "", r.URL.Path, r.URL.RawPath
	}
	for _, field := range m.Header {
		out.Header[field.Name] = append(out.Header[field.Name], field.Value)
	}
	if out.Header["User-Agent"] == nil {
		out.Header["User-Agent"] = []string{""}
	}
	if !m.HasBody {
		out.Body = nil
	} else if c.Body != nil {
		out.Body = io.NopCloser(c.Body)
	}
	return out.WithContext(r.Context())
}

func (s *session) sendResponse(w http.ResponseWriter, response *http.Response, c *Clearance) error {
	hasBody := response.ContentLength != 0 && response.Request.Method != http.MethodHead && response.StatusCode != http.StatusNotModified
	var coding inspect.Coding
	if c.readsBody() && hasBody {
		for name, values := range response.Header {
			if err := coding.Note(name, strings.Join(values, ",")); err != nil {
				writeOwn(w, http.StatusBadGateway, withheld(s.hello, err))
				return nil
			}
		}
	}
	if coding != "" {
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
	}
	if c.DropCookies {
		response.Header.Del("Set-Cookie")
	}
	for _, name := range hopByHop {
		response.Header.Del(name)
	}
	// A nil value keeps the library from adding the field.
	w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
	copyFields(w.Header(), "", response.Header, c.Secrets)
	w.WriteHeader(response.StatusCode)
	out := &flushingWriter{w: w, session: s, left: response.ContentLength}
	if coding != "" || out.left < 0 || out.left > smallBody {
		w.(http.Flusher).Flush()
	}
	if coding != "" {
		out.left = -1
	}
	if err := c.copyBody(out, response.Body, response.StatusCode, coding); err != nil {
		return err
	}
	copyFields(w.Header(), http.TrailerPrefix, response.Trailer, c.Secrets)
	return nil
}

func copyFields(to http.Header, prefix string, from http.Header, secrets *inspect.Secrets) {
	for name, values := range from {
		for _, value := range values {
			to[prefix+name] = append(to[prefix+name], secrets.Conceal(value))
		}
	}
}

// flushingWriter sends each write at once. The last of a known length leaves with the stream's end.
type flushingWriter struct {
	w       http.ResponseWriter
	session *session
	left    int64
}

func (f *flushingWriter) Write(data []byte) (int, error) {
	f.session.heard()
	n, err := f.w.Write(data)
	if f.left -= int64(n); f.left != 0 {
		f.w.(http.Flusher).Flush()
	}
	return n, err
}

// refuseStream lets an upload end first, if it does so soon. A stream that is answered earlier is
// reset, and curl then reports that in place of the answer.
func refuseStream(w http.ResponseWriter, r *http.Request, text string) {
	if r.ContentLength != 0 && http.NewResponseController(w).SetReadDeadline(time.Now().Add(uploadPatience)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	writeOwn(w, http.StatusForbidden, text)
}

func writeOwn(w http.ResponseWriter, status int, text string) {
	http.Error(w, printable.String(text), status)
}
