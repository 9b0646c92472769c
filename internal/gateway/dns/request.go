package dns

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"

	miekg "github.com/miekg/dns"
)

// Sizes and header bits from RFC 1035 and RFC 6891.
const (
	headerSize    = 12
	maxLabel      = 63
	maxName       = 255
	typeClassSize = 4
	optSize       = 11

	flagResponse  = 1 << 15
	maskOpcode    = 0xf << 11
	flagTruncated = 1 << 9
	flagDesired   = 1 << 8
	flagAvailable = 1 << 7
	maskRcode     = 0xf

	// maxQuery is as much of a query as is read. It holds the longest question
	// and the fixed part of an OPT record; nothing after those is ever used.
	maxQuery = 512
	// maxDatagram fits the smallest IPv6 MTU.
	maxDatagram = 1232
)

var wire = binary.BigEndian

// request is a client's query. It is read by hand, since a cached answer must
// cost no allocation, and points into buffers that its transport reuses.
type request struct {
	id, flags uint16
	question  []byte // as the client spelt it; empty if it cannot be read
	key       []byte // question, with the name in lower case
	edns      bool
	room      int // the largest datagram that the client takes

	site   *Site
	client netip.AddrPort
	stream *stream // nil over UDP
	// send delivers a reply that was not ready at once. It never blocks.
	send func(*request, *reply)
}

// isQuery tells a query from what deserves no reply at all.
func isQuery(packet []byte) bool {
	return len(packet) >= headerSize && wire.Uint16(packet[2:])&flagResponse == 0
}

// parse reads a packet that isQuery. It returns the reply to a faulty one.
func (r *request) parse(packet []byte) *reply {
	r.id, r.flags = wire.Uint16(packet), wire.Uint16(packet[2:])
	r.edns, r.room = false, miekg.MinMsgSize
	r.question = questionOf(packet)
	if r.flags&maskOpcode != 0 {
		return notImplemented
	}
	if r.question == nil {
		return malformed
	}
	r.key = appendFolded(r.key[:0], r.question)

	opt := packet[headerSize+len(r.question):]
	onlyExtras := wire.Uint32(packet[6:]) == 0 && wire.Uint16(packet[10:]) > 0
	if !onlyExtras || len(opt) < optSize || opt[0] != 0 || wire.Uint16(opt[1:]) != miekg.TypeOPT {
		return nil
	}
	r.edns = true
	r.room = min(max(r.room, int(wire.Uint16(opt[3:]))), maxDatagram)
	if version := opt[6]; version != 0 {
		return badVersion
	}
	return nil
}

// questionOf returns the only question of a message that has a whole header,
// or nil. A first name has nothing to point at, so compression is a fault.
func questionOf(message []byte) []byte {
	if wire.Uint16(message[4:]) != 1 {
		return nil
	}
	body := message[headerSize:]
	for at := 0; at < min(len(body), maxName) && body[at] <= maxLabel; at += 1 + int(body[at]) {
		if end := at + 1 + typeClassSize; body[at] == 0 && end <= len(body) {
			return body[:end]
		}
	}
	return nil
}

// appendFolded appends a question with its name in lower case. Length bytes
// are all below 'A'.
func appendFolded(out, question []byte) []byte {
	start := len(out)
	out = append(out, question...)
	name := out[start : len(out)-typeClassSize]
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] = c + 'a' - 'A'
		}
	}
	return out
}

func (r *request) qtype() uint16  { return wire.Uint16(r.key[len(r.key)-typeClassSize:]) }
func (r *request) qclass() uint16 { return wire.Uint16(r.key[len(r.key)-2:]) }

// name returns the name in the form of Query.Name.
func (r *request) name() string {
	text := make([]byte, 0, maxName)
	for rest := r.key; rest[0] != 0; rest = rest[1+rest[0]:] {
		for _, c := range rest[1 : 1+rest[0]] {
			if isHostByte(c) {
				text = append(text, c)
			} else {
				text = fmt.Appendf(text, `\%03d`, c)
			}
		}
		text = append(text, '.')
	}
	if len(text) == 0 {
		return "."
	}
	return string(text[:len(text)-1])
}

func (r *request) query() Query {
	return Query{Name: r.name(), Type: r.qtype(), Client: r.client, TCP: r.stream != nil}
}

// detach returns a copy that outlives the transport's buffers.
func (r *request) detach() *request {
	kept := *r
	kept.question, kept.key = bytes.Clone(r.question), bytes.Clone(r.key)
	return &kept
}
