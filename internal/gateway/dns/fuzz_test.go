package dns

import (
	"bufio"
	"bytes"
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"testing"

	miekg "github.com/miekg/dns"
)

// FuzzRequest holds the query parser, and the reply to what it reads, to miekg/dns.
func FuzzRequest(f *testing.F) {
	longest := strings.Repeat(strings.Repeat("a", maxLabel)+".", 3) + strings.Repeat("b", 61)
	for _, name := range []string{"A.test", `a\.b.\000.test`, ".", longest} {
		f.Add(must(question(name, miekg.TypeA).Pack()))
		f.Add(must(question(name, miekg.TypeHTTPS).SetEdns0(4096, true).Pack()))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if !isQuery(packet) {
			return
		}
		var r request
		var got miekg.Msg
		fault := r.parse(packet)
		check(t, got.Unpack(cmp.Or(fault, blocked).render(nil, &r, 0)))
		name, _, err := miekg.UnpackDomainName(packet, headerSize)
		if fault != nil {
			return
		}
		check(t, err)
		equal(t, "name in the reply", got.Question[0].Name, name)

		// Whatever its bytes, the Guard's spelling stands for this name alone.
		packed := make([]byte, maxName)
		size := must(miekg.PackDomainName(miekg.Fqdn(r.name()), packed, 0, nil, false))
		equal(t, "name", packed[:size], r.key[:len(r.key)-typeClassSize])
		equal(t, "is a host name", isHostName(r.name()), r.name() != "." && !strings.Contains(r.name(), `\`))
		if isHostName(r.name()) && r.qclass() == miekg.ClassINET {
			equal(t, "upstream question", newQuestion(r.name(), r.qtype()), r.key)
		}
	})
}

// FuzzUpstreamReply checks that a client is given no address that was not offered to the Guard.
func FuzzUpstreamReply(f *testing.F) {
	types := []uint16{miekg.TypeA, miekg.TypeAAAA, miekg.TypeCNAME, miekg.TypeMX, miekg.TypeTXT}
	for i, qtype := range types {
		m := replyTo(question("a.test", qtype), "@ 60 CNAME b.test.", "b.test. 9 A 192.0.2.1", "b.test. 9 AAAA 2001:db8::1",
			"b.test. 9 MX 1 a.test.", "b.test. 9 TXT x", "c.test. 9 A 192.0.2.2")
		m.Compress, m.Id = true, 1
		f.Add(must(m.Pack()), uint8(i))
	}
	f.Fuzz(func(t *testing.T, message []byte, which uint8) {
		query := question("a.test", types[int(which)%len(types)])
		query.Id = 1
		packet := must(query.Pack())
		m, err := unpackReply(message, packet)
		if err != nil || isFailure(m.Rcode) {
			return
		}
		a, err := readAnswer(m, "a.test", query.Question[0].Qtype)
		if err != nil {
			return
		}
		r := request{stream: new(stream)}
		r.parse(packet)
		var got miekg.Msg
		check(t, got.Unpack(a.reply(a.ttl).render(nil, &r, 0)))
		owner := "a.test"
		for _, record := range got.Answer {
			equal(t, "owner", fold(record.Header().Name), owner)
			equal(t, "TTL", record.Header().Ttl, uint32(min(a.ttl, maxTTL).Seconds()))
			if alias, ok := record.(*miekg.CNAME); ok {
				owner = fold(alias.Target)
			}
			if isAddress(record.Header().Rrtype) && !slices.Contains(a.addrs, netip.MustParseAddr(dataOf(record)).Unmap()) {
				t.Fatalf("%v is not among %v", record, a.addrs)
			}
		}
	})
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("\x00\x03abc\x00\x00\x00\x09cut"))
	f.Add(append([]byte{2, 1}, make([]byte, 600)...))
	f.Fuzz(func(t *testing.T, rest []byte) {
		in := bufio.NewReaderSize(bytes.NewReader(rest), lengthSize+maxQuery)
		for packet, size, err := peekQuery(in); err == nil; packet, size, err = peekQuery(in) {
			length := int(rest[0])<<8 | int(rest[1])
			if size != lengthSize+length || !bytes.Equal(packet, rest[lengthSize:][:min(length, maxQuery)]) {
				t.Fatalf("read %x as %x, of size %d", rest, packet, size)
			}
			skipped, _ := in.Discard(size)
			rest = rest[skipped:]
		}
	})
}

func FuzzFiles(f *testing.F) {
	f.Add("nameserver fe80::77%eth0\nsearch a.example B.example.\n")
	f.Add("192.0.2.1 a.test A # b\r\n::1 localhost\n")
	f.Fuzz(func(t *testing.T, text string) {
		servers, search := parseResolvConf(text)
		if len(servers) == 0 || len(servers) > maxServers {
			t.Fatalf("%d servers", len(servers))
		}
		for _, s := range servers {
			equal(t, "port", s.address.Port(), 53)
		}
		for _, suffix := range search {
			equal(t, "is a host name", isHostName("a"+suffix) || len(suffix) >= maxName-2, true)
		}
		hosts := parseHosts(text)
		for name := range hosts {
			equal(t, "is a host name", isHostName(name), true)
		}
		equal(t, "with CRLF", parseHosts(strings.ReplaceAll(text, "\n", "\r\n")), hosts)
	})
}
