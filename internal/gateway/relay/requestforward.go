package relay

import "net/http"

func (h *requestHead) hasBody() bool { return h.body.chunked || h.body.length > 0 }

// isRepeatable reports whether the request may be sent again if its connection turns out to be dead.
func (h *requestHead) isRepeatable() bool {
	return (h.method == http.MethodGet || h.method == http.MethodHead) && !h.hasBody() && !h.upgrade
}

// keepServerOpen takes "Connection: close" out of a head, if it can, and reports whether it did.
func (h *requestHead) keepServerOpen(in *stream) bool {
	if h.closeAt == (span{}) || h.edited != nil || h.http10 || !h.isRepeatable() {
		return false
	}
	h.edited, h.closes = h.closeAt.replaced(h.text(in), ""), false
	return true
}

// text returns the head as the server is to get it.
func (h *requestHead) text(in *stream) []byte {
	if h.edited != nil {
		return h.edited
	}
	return in.unread()[:h.size]
}

// take removes the head from the stream without passing it.
func (h *requestHead) take(in *stream) {
	in.skip(h.size)
	h.size, h.edited = 0, nil
}

// forward passes the head and its body, and flushes.
func (h *requestHead) forward(in *stream) (err error) {
	if h.edited == nil {
		in.pass(h.size)
	} else {
		in.replace(h.size, h.edited)
		h.edited = nil // a long upload should not hold it
	}
	if h.examined != nil {
		err = h.examined.forward(h.body)
	} else {
		err = forwardBody(in, h.body)
	}
	if err != nil {
		return err
	}
	return in.flush()
}
