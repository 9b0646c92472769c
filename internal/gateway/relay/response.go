package relay

import (
	"bytes"
	"net/http"
	"strconv"
)

const (
	errBadStatus unreadable = "the status line is malformed"
	errBadSwitch unreadable = "the server switched to a protocol that was not offered"
)

// responseHead is what the relay needs of a response: where it ends, and what follows it.
type responseHead struct {
	status  int
	http10  bool
	upgrade bool // it names a protocol that carries no requests
	body    framing
}

// forwardResponse passes the whole answer to one request, with any interim responses, and
// reports whether a tunnel follows.
func forwardResponse(in *stream, to exchange) (tunnel bool, err error) {
	for {
		var h responseHead
		if err := h.forward(in); err != nil {
			return false, err
		}
		switch {
		case h.status == http.StatusSwitchingProtocols:
			if !to.upgrade || !h.upgrade || to.kind == connect {
				return false, errBadSwitch
			}
			return true, in.flush()
		case h.status < http.StatusOK:
			continue
		case to.kind == connect && h.status < http.StatusMultipleChoices:
			return true, in.flush()
		case to.kind == headOnly, h.status == http.StatusNoContent, h.status == http.StatusNotModified:
			return false, in.flush()
		case !h.body.declared:
			h.body.length = untilClose
		}
		if err := h.body.check(h.http10); err != nil {
			return false, err
		}
		return false, forwardBody(in, h.body)
	}
}

// forward passes a head line by line, so its size is not limited.
func (h *responseHead) forward(in *stream) error {
	for {
		line, err := in.line(0, maxHead)
		if err != nil {
			return err
		}
		in.pass(len(line))
		switch line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r")); {
		case h.status == 0:
			err = h.parseStatusLine(line)
		case len(line) > 0:
			err = h.parseFieldLine(line)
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

func (h *responseHead) parseFieldLine(line []byte) error {
	f, value, err := parseField(line)
	if f == upgradeField {
		h.upgrade = !carriesRequests(value)
	}
	h.body.note(f, value)
	return err
}
