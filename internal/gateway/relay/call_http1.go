package relay

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// http1Call has a connection of HTTP/1.1 to itself.
type http1Call struct {
	multiplexer *multiplexer
	server      *link
	reused      bool
	request     *streamRequest

	in         stream
	head       responseHead
	reader     bodyReader
	fieldsCost int
}

func (c *http1Call) sendHead(r *streamRequest) error {
	c.request = r
	c.in.attach(c.server, c.multiplexer.session)
	buffer := scratchBuffers.Get().(*bytes.Buffer)
	defer releaseScratch(buffer)
	write := func(texts ...string) {
		for _, text := range texts {
			buffer.WriteString(text)
		}
	}
	write(r.Method, " ", r.head.Path, " HTTP/1.1\r\nHost: ", r.head.Authority, crlf)
	for _, field := range r.Header {
		if field.Name != "content-length" {
			write(textproto.CanonicalMIMEHeaderKey(field.Name), ": ", field.Value, crlf) // some servers know no other spelling
		}
	}
	switch { // the framing says what the stream will deliver, whatever the fields said
	case r.head.Length < 0:
		write("Transfer-Encoding: chunked", crlf)
	case r.HasBody, r.Method == http.MethodPost, r.Method == http.MethodPut, r.Method == http.MethodPatch:
		write("Content-Length: ", strconv.FormatInt(r.head.Length, 10), crlf)
	}
	write(crlf)
	if _, err := c.server.Write(buffer.Bytes()); err != nil {
		return c.unanswered(err)
	}
	return nil
}

func (c *http1Call) unanswered(cause error) error {
	if c.reused {
		return errors.Join(errUnanswered, cause)
	}
	return cause
}

// sendBody drops the request's trailers, which nobody has examined.
func (c *http1Call) sendBody(body io.Reader) error {
	out := &bodyWriter{out: &stream{to: c.server}, chunked: c.request.head.Length < 0}
	if err := inspect.CopyPromptly(out, body); err != nil {
		return err
	}
	if !out.chunked && out.written != c.request.head.Length {
		return errBodyLost
	}
	out.finish(nil)
	return out.out.flush()
}

// readHead drops interim responses.
func (c *http1Call) readHead() (h2.Response, error) {
	if _, err := c.in.peek(1); err != nil {
		return h2.Response{}, c.unanswered(err)
	}
	for c.head.status < http.StatusOK {
		c.in.skip(c.head.size)
		c.head = responseHead{}
		if err := c.head.read(&c.in, true, false); err != nil {
			return h2.Response{}, err
		}
		if err := c.head.settleFraming(exchange{kind: c.request.kind}); err != nil {
			return h2.Response{}, err
		}
	}
	_, lines, _ := bytes.Cut(c.in.unread()[:c.head.size], []byte("\n"))
	fields := c.fieldsIn(lines)
	c.in.skip(c.head.size)
	if c.reader = (bodyReader{in: &c.in, body: c.head.body}); c.head.stateful {
		c.in.owner.inflight.tie()
	}
	return h2.Response{Status: c.head.status, Fields: fields, Ended: !c.head.body.chunked && c.head.body.length == 0}, nil
}

// fieldsIn splits lines whose syntax has been checked. Each field is a string of its own, or HPACK's
// table would keep a whole head for it.
func (c *http1Call) fieldsIn(lines []byte) []h2.Field {
	if len(lines) == 0 {
		return nil
	}
	fields := make([]h2.Field, 0, bytes.Count(lines, []byte("\n")))
	for line := range bytes.Lines(lines) {
		if name, value, found := strings.Cut(string(line), ":"); found {
			fields = append(fields, h2.Field{Name: name, Value: strings.Trim(value, " \t\r\n")})
		}
	}
	cost := h2.Cost(fields)
	c.fieldsCost += cost
	c.in.memory().Hold(cost)
	return fields
}

func (c *http1Call) body() io.Reader      { return &c.reader }
func (c *http1Call) trailers() []h2.Field { return c.fieldsIn(c.reader.trailers) }
func (*http1Call) over() <-chan struct{}  { return nil }
func (c *http1Call) abort()               { c.server.close() }

func (c *http1Call) finish(complete bool) {
	reusable := complete && c.head.keepsConnection() && len(c.in.unread()) == 0 && c.in.err == nil
	c.in.releaseBuffer()
	c.in.memory().Hold(-c.fieldsCost)
	if reusable {
		c.multiplexer.rest(c.server)
	} else {
		c.multiplexer.drop(c.server)
	}
}
