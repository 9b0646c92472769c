package relay

import (
	"bytes"
	"net/http"
	"strconv"

	"github.com/egressd/egressd/internal/gateway/inspect"
)

const (
	errBadStatus unreadable = "the status line is malformed"
	errBadSwitch unreadable = "the server switched to a protocol that was not offered"
)

// responseHead is what the relay needs of a response: where it ends, and what follows it.
type responseHead struct {
	size       int // of what is still unread of it
	status     int
	http10     bool
	upgrade    bool // it names a protocol that carries no requests
	webSocket  bool
	closes     bool // the server will close
	stateful   bool // it starts a login that belongs to the connection
	setsCookie bool
	body       framing

	coding    inspect.Coding // noted only for a filter,
	codingErr error          // with what makes the body unreadable

	tunnel bool // a tunnel follows
	last   bool // the relay has told the client that its connection will close
}

// keepsConnection reports whether another request can follow the response.
func (h *responseHead) keepsConnection() bool {
	return !h.http10 && !h.closes && !h.tunnel && h.body.length != untilClose
}

// forwardResponse passes the whole answer to one request, with any interim responses, and returns
// its final head. The last bytes are left for the caller to flush.
func forwardResponse(in *stream, to exchange) (h responseHead, err error) {
	for h.status < http.StatusOK && !h.tunnel {
		h = responseHead{}
		if err := h.read(in, to.last || to.filter != nil, to.filter != nil); err != nil {
			return h, err
		}
		if err := h.settleFraming(to); err != nil {
			return h, err
		}
		if to.filter != nil {
			err = h.forwardFiltered(in, to)
		} else {
			h.forward(in, to.last, nil, "")
			err = forwardBody(in, h.body)
		}
		if err != nil {
			return h, err
		}
	}
	return h, nil
}

// settleFraming sets the body and the tunnel as the request and the status make them.
func (h *responseHead) settleFraming(to exchange) error {
	switch {
	case h.status == http.StatusSwitchingProtocols:
		if !to.Upgrade || !h.upgrade || to.kind == connect {
			return errBadSwitch
		}
		h.body, h.tunnel = framing{}, true
	case to.kind == connect && h.status/100 == 2:
		h.body, h.tunnel = framing{}, true
	case h.status < http.StatusOK, to.kind == headOnly, h.status == http.StatusNoContent, h.status == http.StatusNotModified:
		h.body = framing{}
	case !h.body.declared:
		h.body.length = untilClose
	}
	return h.body.check(h.http10)
}

// read holds a head back if it may have to change. Any other passes line by line, so its size is
// not limited.
func (h *responseHead) read(in *stream, mayChange, noteCoding bool) error {
	if mayChange {
		if err := in.flush(); err != nil {
			return err
		}
	}
	for {
		line, err := in.line(h.size, maxHead)
		if err != nil {
			return err
		}
		if mayChange {
			h.size += len(line)
		} else {
			in.pass(len(line))
		}
		switch line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r")); {
		case h.status == 0:
			err = h.parseStatusLine(line)
		case len(line) > 0:
			err = h.parseFieldLine(line, noteCoding)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (h *responseHead) parseStatusLine(line []byte) error {
	version, rest, _ := bytes.Cut(line, []byte(" "))
	code, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	status, err := strconv.ParseUint(string(code), 10, 16)
	h.status, h.http10 = int(status), string(version) == "HTTP/1.0"
	if err != nil || len(code) != 3 || status < http.StatusContinue || !h.http10 && string(version) != "HTTP/1.1" {
		return errBadStatus
	}
	return nil
}

func (h *responseHead) parseFieldLine(line []byte, noteCoding bool) error {
	f, value, err := parseField(line)
	switch f {
	case upgradeField:
		h.upgrade, h.webSocket = !carriesRequests(value), isWord(value, "websocket")
	case connectionField:
		h.closes = h.closes || hasToken(value, "close")
	case challengeField:
		h.stateful = h.stateful || isConnectionLogin(value)
	case otherField:
		name, _, _ := bytes.Cut(line, []byte(":"))
		if h.setsCookie = h.setsCookie || isWord(name, "set-cookie"); noteCoding && h.codingErr == nil {
			h.codingErr = h.coding.Note(string(name), string(value))
		}
	default:
		h.body.note(f, value)
	}
	return err
}

// forward passes what read held back, without the fields named in drop and with the lines in add.
// If the response is the last, it says so.
func (h *responseHead) forward(in *stream, last bool, drop []string, add string) {
	if h.last = last && h.status >= http.StatusOK; h.last {
		drop, add = append(drop, "connection", "keep-alive"), add+"Connection: close"+crlf
	}
	if drop == nil {
		in.pass(h.size)
		return
	}
	edited := make([]byte, 0, len(in.unread())+len(add))
	for line := range bytes.Lines(in.unread()[:h.size]) {
		name, _, _ := bytes.Cut(line, []byte(":"))
		if len(bytes.TrimRight(line, crlf)) == 0 {
			edited = append(edited, add...)
		}
		if !isAnyWord(name, drop) {
			edited = append(edited, line...)
		}
	}
	in.replace(h.size, edited)
}
