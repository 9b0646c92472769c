package relay

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"

	"github.com/egressd/egressd/internal/gateway/inspect"
)

// maxObserved is the limit on a response body that Clearance.Observe must see.
const maxObserved = 4 << 20

var (
	errTooLargeToObserve = errors.New("the response is too large to check")
	errNoRoomToDecode    = errors.New("there is no memory to decode the response")
)

// filter returns c if the response must be read before the client gets it.
func (c *Clearance) filter() *Clearance {
	if c.readsBody() || c.DropCookies {
		return c
	}
	return nil
}

func (c *Clearance) readsBody() bool { return c.Secrets != nil || c.Observe != nil }

// copyBody sends a response's body on, in any protocol: decoded, observed and without echoes.
func (c *Clearance) copyBody(w io.Writer, body io.Reader, status int, coding inspect.Coding) error {
	if cost := coding.Cost(); cost > 0 {
		if !c.memory.holdWhenFree(cost) {
			return errNoRoomToDecode
		}
		defer c.memory.Hold(-cost)
	}
	if c.Observe != nil {
		whole := boundedBuffer{memory: c.memory}
		defer func() { c.memory.Hold(-whole.cost) }()
		if err := coding.Decode(&whole, body); err != nil {
			return err
		}
		c.Observe(status, whole.data)
		body, coding = bytes.NewReader(whole.data), ""
	}
	if c.Secrets == nil {
		return coding.Decode(w, body)
	}
	scrubber := c.Secrets.Scrubber(w)
	if err := coding.Decode(scrubber, body); err != nil {
		return err
	}
	return scrubber.Finish()
}

type boundedBuffer struct {
	data   []byte
	memory *account
	cost   int
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if len(b.data)+len(data) > maxObserved {
		return 0, errTooLargeToObserve
	}
	b.data = append(b.data, data...)
	b.memory.raise(&b.cost, cap(b.data))
	return len(data), nil
}

func (c *Clearance) scrub(data []byte) {
	if c.Secrets != nil {
		c.Secrets.Scrub(data)
	}
}

// forwardFiltered passes a head that read has held back, and its body, through the filter.
func (h *responseHead) forwardFiltered(in *stream, to exchange) error {
	var drop []string
	if to.filter.DropCookies && h.setsCookie {
		drop = []string{"set-cookie"}
	}
	if !to.filter.readsBody() {
		h.forward(in, to.last, drop, "")
		return forwardBody(in, h.body)
	}
	hasBody := h.body.chunked || h.body.length > 0
	if h.codingErr != nil && (hasBody || h.tunnel) {
		in.replace(len(in.unread()), ownResponse(to.kind, http.StatusBadGateway, withheld(to.Request, h.codingErr)))
		return cmp.Or(in.flush(), errMustClose)
	}
	isWhole := !h.body.chunked && h.body.length <= int64(len(in.unread())-h.size)
	if !hasBody || isWhole && h.coding == "" && to.filter.Observe == nil {
		to.filter.scrub(in.unread()[:h.size+int(h.body.length)])
		h.forward(in, to.last, drop, "")
		return in.forward(h.body.length)
	}
	to.filter.scrub(in.unread()[:h.size])
	body, out := &bodyReader{in: in, body: h.body}, &bodyWriter{out: in, chunked: h.body.chunked}
	switch endsByClosing := h.body.length == untilClose; {
	case h.coding == "":
		h.forward(in, to.last, drop, "")
	case endsByClosing || h.http10 || to.http10:
		h.forward(in, true, append(drop, "content-encoding", "content-length"), "")
	default: // the decoded length is not known yet
		h.forward(in, to.last, append(drop, "content-encoding", "content-length", "transfer-encoding"), "Transfer-Encoding: chunked"+crlf)
		out.chunked = true
	}
	if err := to.filter.copyBody(out, body, h.status, h.coding); err != nil {
		return cutShort(err)
	}
	if _, err := io.Copy(io.Discard, body); err != nil { // a decoder may stop short of the framing's end
		return err
	}
	to.filter.scrub(body.trailers)
	out.finish(body.trailers)
	if h.body.length == untilClose {
		return io.EOF
	}
	return nil
}
