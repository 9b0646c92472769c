package relay

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// maxPath is the limit on a method with its path, which are kept until the response. The query is not.
const maxPath = 8 << 10

const (
	errLongPath     unreadable = "the path is over 8 KiB"
	errNotHTTP      unreadable = "this is not an HTTP/1.0 or HTTP/1.1 request"
	errNoHost       unreadable = "the request names no host: send a Host header"
	errTwoHosts     unreadable = "the request names its host twice, or names two hosts"
	errTwoUpgrades  unreadable = "the request has two Upgrade headers"
	errHopByHop     unreadable = "Connection names a header that the request cannot do without"
	errConnectBody  unreadable = "a CONNECT request cannot have a body"
	errNotProxy     unreadable = "CONNECT works only through the proxy that the policy names"
	errNeedsFullURL unreadable = "a request to the proxy needs CONNECT or a full URL"
)

// kind is what a request means for the reading of its response.
type kind uint8

const (
	ordinary kind = iota
	headOnly
	connect
)

// requestHead is a request line and its header fields, still unread in their stream.
type requestHead struct {
	size         int
	method, path string
	kind         kind
	http10       bool
	upgrade      bool // it asks for another protocol
	closes       bool // it asks for the connection to close after the response
	stateful     bool // it carries a login that belongs to the connection
	body         framing

	target    authority // from the request line, where that names a host
	host      authority // from the Host field
	hostAt    span
	upgradeAt span
	closeAt   span         // a Connection field that says only "close"
	edited    []byte       // if set, sent in place of the head
	examined  *requestBody // if set, sent in place of the body
}

// span is the place of one line in a head, with its ending.
type span struct{ start, end int }

// authority returns where the request asks to go.
func (h *requestHead) authority() authority {
	if h.target.host != "" {
		return h.target
	}
	return h.host
}

// read waits for a whole head and passes nothing. It refuses a faulty line as soon as that is
// complete, and then h holds what came before.
func (h *requestHead) read(in *stream) error {
	if err := skipBlankLines(in); err != nil {
		return err
	}
	if !isToken(in.unread()[:1]) {
		return errNotHTTP
	}
	for {
		line, err := strictLine(in, h.size, maxHead)
		if err != nil {
			return err
		}
		at := span{h.size, h.size + len(line) + len(crlf)}
		switch h.size = at.end; {
		case at.start == 0:
			err = h.parseRequestLine(line)
		case len(line) > 0:
			err = h.parseFieldLine(line, at)
		default:
			return h.finish(in.unread())
		}
		if err != nil {
			return err
		}
	}
}

// skipBlankLines drops the line ending that some clients send after a body.
func skipBlankLines(in *stream) error {
	for {
		first, err := in.peek(1)
		if err != nil || first[0] != '\r' && first[0] != '\n' {
			return err
		}
		in.skip(1)
	}
}

func (h *requestHead) parseRequestLine(line []byte) (err error) {
	method, rest, _ := bytes.Cut(line, []byte(" "))
	target, version, _ := bytes.Cut(rest, []byte(" "))
	h.http10 = string(version) == "HTTP/1.0"
	if !isToken(method) || len(target) == 0 || hasControl(target) || bytes.IndexByte(target, '\t') >= 0 ||
		!h.http10 && string(version) != "HTTP/1.1" {
		return errNotHTTP
	}
	switch {
	case string(method) == "CONNECT":
		h.kind = connect
		h.target, err = parseDestination(string(target))
		return err
	case string(method) == "HEAD":
		h.kind = headOnly
	case isWord(method, "connect"), isWord(method, "head"): // only some servers fold the case
		return errNotHTTP
	}
	if target[0] != '/' && (string(target) != "*" || string(method) != "OPTIONS") {
		h.target, err = parseURL(target)
		target = pathOfURL(target)
	}
	path, _, _ := bytes.Cut(target, []byte("?"))
	if len(method)+len(path) > maxPath {
		return errLongPath
	}
	h.method, h.path = string(method), string(path)
	return err
}

func (h *requestHead) parseFieldLine(line []byte, at span) error {
	f, value, err := parseField(line)
	switch f {
	case hostField:
		if h.hostAt != (span{}) {
			return errTwoHosts
		}
		h.hostAt = at
		h.host, err = parseAuthority(string(value))
	case upgradeField:
		if h.upgradeAt != (span{}) {
			return errTwoUpgrades
		}
		h.upgradeAt, h.upgrade = at, !carriesRequests(value)
	case connectionField:
		for name := range bytes.SplitSeq(value, []byte(",")) {
			if fieldNamed(trimSpace(name)).isCritical() {
				return errHopByHop
			}
		}
		if isWord(value, "close") && !h.closes {
			h.closeAt = at
		} else if hasToken(value, "close") {
			h.closeAt = span{}
		}
		h.closes = h.closes || hasToken(value, "close")
	case loginField:
		h.stateful = h.stateful || isConnectionLogin(value)
	default:
		h.body.note(f, value)
	}
	return err
}

// finish checks the head as a whole. Unread holds it, and as much of the body as has arrived.
func (h *requestHead) finish(unread []byte) error {
	if err := h.body.check(h.http10); err != nil {
		return err
	}
	head := unread[:h.size]
	switch {
	case h.authority().host == "":
		return errNoHost
	case h.kind == connect && h.hasBody():
		return errConnectBody
	case h.kind == connect:
		// Node fills in the proxy's own name here. A proxy ought to ignore it, and now must.
		if !h.hostsAgree() {
			h.edited = h.hostAt.replaced(head, "Host: "+h.target.String()+crlf)
		}
		return nil
	case !h.hostsAgree():
		return errTwoHosts
	case h.upgradeAt != (span{}) && !h.upgrade:
		// Java offers h2c unasked. Without the offer the server just answers in HTTP/1.1.
		h.edited = h.upgradeAt.replaced(head, "")
	}
	if h.body.chunked { // a fault that is already in sight spares the server the head
		if err := forwardBody(replay(unread[h.size:], io.Discard), h.body); !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

func (h *requestHead) hostsAgree() bool {
	if h.target.host == "" || h.host.host == "" {
		return true
	}
	return strings.EqualFold(strings.TrimSuffix(h.target.host, "."), strings.TrimSuffix(h.host.host, ".")) &&
		(h.host.port == 0 || h.host.port == h.target.port)
}

func (at span) replaced(head []byte, line string) []byte {
	return slices.Concat(head[:at.start], []byte(line), head[at.end:])
}
