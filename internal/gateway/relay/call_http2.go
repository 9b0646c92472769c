package relay

import (
	"context"
	"errors"
	"io"

	"golang.org/x/net/http2"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// http2Call is a stream on a connection of HTTP/2.
type http2Call struct {
	multiplexer *multiplexer
	server      *link
	stream      *h2.Stream
	memory      account // the response's
	hasFreePass bool
}

// awaitRoom waits until the budget can hold what the server may send unasked. A client that stops
// reading many responses then cannot push the relay to where it must end connections.
func (c *http2Call) awaitRoom(ctx context.Context) (err error) {
	m := c.multiplexer
	select {
	case <-m.freePass:
		err = errGaveUp
	default:
		err = m.session.relay.reserve(ctx, &c.memory, responseCost, m.freePass)
	}
	if c.hasFreePass = errors.Is(err, errGaveUp); c.hasFreePass {
		return nil
	}
	return err
}

func (c *http2Call) sendHead(r *streamRequest) error {
	if err := c.awaitRoom(r.client.Context()); err != nil {
		return err
	}
	fields := append(make([]h2.Field, 0, 4+len(r.Header)),
		h2.Field{Name: ":authority", Value: r.head.Authority}, h2.Field{Name: ":method", Value: r.Method},
		h2.Field{Name: ":path", Value: r.head.Path}, h2.Field{Name: ":scheme", Value: "https"})
	for _, field := range r.Header {
		fields = append(fields, h2.Field{Name: field.Name, Value: field.Value, Sensitive: r.sensitive[field.Name]})
	}
	return c.stream.WriteHead(fields, !r.HasBody)
}

// sendBody drops the request's trailers, which nobody has examined.
func (c *http2Call) sendBody(body io.Reader) error {
	if err := inspect.CopyPromptly(&stream{to: c.stream}, body); err != nil {
		return err
	}
	if c.stream.End(nil) != nil {
		return errUndeliverable
	}
	return nil
}

func (c *http2Call) readHead() (h2.Response, error) {
	response, err := c.stream.ReadResponse()
	if errors.Is(err, h2.ErrCut) {
		if _, usable := c.server.streams.State(); !usable {
			return response, errUnanswered
		}
	}
	return response, err
}

func (c *http2Call) body() io.Reader       { return c.stream }
func (c *http2Call) trailers() []h2.Field  { return c.stream.Trailers() }
func (c *http2Call) over() <-chan struct{} { return c.stream.Context().Done() }
func (c *http2Call) abort()                { c.stream.Reset(http2.ErrCodeCancel) }

func (c *http2Call) finish(bool) {
	c.multiplexer.rest(c.server)
	c.stream.Close()
	if c.memory.settle(); c.hasFreePass {
		c.multiplexer.freePass <- struct{}{}
	}
	c.multiplexer.wake()
}
