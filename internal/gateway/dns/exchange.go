package dns

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	miekg "github.com/miekg/dns"
)

var errNotOurReply = errors.New("the reply is not to the query")

// newQuestion packs a question for a name that isHostName.
func newQuestion(name string, qtype uint16) []byte {
	question := make([]byte, 0, len(name)+2+typeClassSize)
	for label := range strings.SplitSeq(name, ".") {
		question = append(append(question, byte(len(label))), label...)
	}
	return appendWords(append(question, 0), qtype, miekg.ClassINET)
}

// newQuery is all that ever goes upstream: the question under a random id.
func newQuery(question []byte, edns bool) []byte {
	query := make([]byte, 0, headerSize+len(question)+optSize)
	query = append(appendWords(query, miekg.Id(), flagDesired, 1, 0, 0, uint16(count(edns))), question...)
	if edns {
		query = noRecords.appendOPT(query)
	}
	return query
}

// exchange asks one server, over TCP if its answer does not fit a datagram.
func exchange(ctx context.Context, server netip.AddrPort, name string, qtype uint16) (*answer, error) {
	question, edns := newQuestion(name, qtype), true
	m, err := overDatagrams(ctx, server, newQuery(question, edns))
	if err == nil && m.Rcode == miekg.RcodeFormatError { // a server from before EDNS
		edns = false
		m, err = overDatagrams(ctx, server, newQuery(question, edns))
	}
	if err == nil && m.Truncated {
		m, err = overStream(ctx, server, newQuery(question, edns))
	}
	if err != nil {
		return nil, err
	}
	if m.Truncated || isFailure(m.Rcode) {
		return nil, fmt.Errorf("%s gave no whole answer (code %d)", server, m.Rcode)
	}
	return readAnswer(m, name, qtype)
}

func isFailure(rcode int) bool { return rcode != miekg.RcodeSuccess && rcode != miekg.RcodeNameError }

// overDatagrams uses a socket of its own, so that a forger must guess its port. It waits on past
// stray and forged replies.
func overDatagrams(ctx context.Context, server netip.AddrPort, query []byte) (*miekg.Msg, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(server))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	buffer := make([]byte, maxDatagram+1)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return nil, err
		}
		if n > maxDatagram { // the server sent more than was asked for, and it was cut
			wire.PutUint16(buffer[2:], wire.Uint16(buffer[2:])|flagTruncated)
		}
		if m, err := unpackReply(buffer[:n], query); err == nil {
			return m, nil
		}
	}
}

func overStream(ctx context.Context, server netip.AddrPort, query []byte) (*miekg.Msg, error) {
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(append(appendWords(nil, uint16(len(query))), query...)); err != nil {
		return nil, err
	}
	message, err := (&miekg.Conn{Conn: conn}).ReadMsgHeader(nil)
	if err != nil {
		return nil, err
	}
	return unpackReply(message, query)
}

// unpackReply accepts only the reply to query. Of a failure or a truncated
// reply it reads just the header: servers leave out or cut what follows.
func unpackReply(message, query []byte) (*miekg.Msg, error) {
	if len(message) < headerSize || wire.Uint16(message) != wire.Uint16(query) {
		return nil, errNotOurReply
	}
	flags := wire.Uint16(message[2:])
	if flags&(flagResponse|maskOpcode) != flagResponse {
		return nil, errNotOurReply
	}
	m := new(miekg.Msg)
	m.Rcode, m.Truncated = int(flags&maskRcode), flags&flagTruncated != 0
	headerOnly := m.Truncated || isFailure(m.Rcode)
	question := questionOf(message)
	switch {
	case question == nil && !headerOnly,
		question != nil && !bytes.Equal(appendFolded(nil, question), questionOf(query)):
		return nil, errNotOurReply
	case headerOnly:
		return m, nil
	}
	return m, m.Unpack(message)
}
