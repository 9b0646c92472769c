package relay

import (
	"crypto/tls"
	"encoding/binary"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

const (
	connectGood = "CONNECT good.test:443 HTTP/1.1\r\nHost: good.test:443\r\n\r\n"
	established = "HTTP/1.1 200 Connection established\r\n\r\n"
)

var (
	tlsOnly    = policy.Check{TLS: true}
	tlsOrPlain = policy.Check{TLS: true, Plain: true}
	tlsOrHTTP  = policy.Check{TLS: true, HTTP: true}
)

func (r *rig) tunnel() (client, server end) {
	r.t.Helper()
	client, server = r.open(connectGood)
	server.deliver(established, client)
	return client, server
}

// goHello returns the first record that crypto/tls sends.
func goHello(name string, protocols ...string) string {
	near, far := net.Pipe()
	defer far.Close()
	go func() {
		_ = tls.Client(near, &tls.Config{ServerName: name, NextProtos: protocols, InsecureSkipVerify: true}).Handshake()
	}()
	record := make([]byte, 1<<15)
	n, _ := far.Read(record)
	return string(record[:n])
}

func withLength(data string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(data)))) + data
}

func inRecords(message string, size int) (records string) {
	for part := range slices.Chunk([]byte(message), size) {
		records += "\x16\x03\x01" + withLength(string(part))
	}
	return records
}

// helloWith returns a handshake message with just these extensions.
func helloWith(extensions string) string {
	return "\x01\x00" + withLength("\x03\x03"+strings.Repeat("r", 32)+"\x00\x00\x02\x13\x01\x01\x00"+withLength(extensions))
}

func serverNames(names ...string) (extension string) {
	for _, name := range names {
		extension += "\x00" + withLength(name)
	}
	return "\x00\x00" + withLength(withLength(extension))
}

func padding(n int) string { return "\x00\x15" + withLength(strings.Repeat("\x00", n)) }

func TestProxyRequestsAreJudgedByTheirTarget(t *testing.T) {
	for line, want := range map[string]Request{
		"CONNECT Good.test:22":                {Host: "Good.test", Port: 22, Proto: policy.TCP},
		"CONNECT [2001:db8::1]:443":           {Host: "[2001:db8::1]", Port: 443, Proto: policy.TCP},
		"GET http://good.test":                {Host: "good.test", Port: 80, Proto: policy.HTTP},
		"GET HTTP://good.test:/@evil.test":    {Host: "good.test", Port: 80, Proto: policy.HTTP},
		"GET http://evil.test:1@good.test:8/": {Host: "good.test", Port: 8, Proto: policy.HTTP},
		"GET https://good.test/":              {Host: "good.test", Port: 443, Proto: policy.TLS},
		"GET ftp://good.test/":                {Host: "good.test", Port: 21, Proto: policy.HTTP},
		"GET gopher://good.test:70/":          {Host: "good.test", Port: 70, Proto: policy.HTTP},
	} {
		t.Run(line, func(t *testing.T) {
			r := newRig(t, asProxy(tlsOnly))
			r.open(line + " HTTP/1.0\r\n\r\n")
			r.wantJudged(want)
		})
	}
}

func TestProxyRefusalsHoldInAuditToo(t *testing.T) {
	for head, mismatches := range map[string]int{
		"CONNECT evil.test:443 HTTP/1.1\r\nHost: good.test:443":  0,
		"GET http://good.test@evil.test/ HTTP/1.1":               0,
		"GET / HTTP/1.1\r\nHost: good.test":                      1,
		"GET gopher://good.test/ HTTP/1.1":                       1,
		"GET http://good.test/ HTTP/1.1\r\nHost: good.test:22":   1,
		"CONNECT good.test HTTP/1.1":                             1,
		"CONNECT good.test:65979 HTTP/1.1":                       1,
		"CONNECT good.test:443 HTTP/1.1\r\nContent-Length: 5":    1,
		"CONNECT evil.test:443 HTTP/1.1\nHost: good.test:443\n":  1,
		"connect http://good.test/ HTTP/1.1\r\nHost: good.test:": 1,
	} {
		t.Run(head, func(t *testing.T) {
			r := newRig(t, asProxy(tlsOnly), auditing)
			client := r.connect()
			client.send(head + "\r\n\r\n")
			client.expectReply(http.StatusForbidden)
			r.wantCounts(0, mismatches)
			r.control(head)
		})
	}
}

func TestConnectShowsTheProxyOneHost(t *testing.T) {
	r := newRig(t, asProxy(tlsOnly))
	r.connect().send("CONNECT good.test:443 HTTP/1.1\r\nHost: proxy.test:3128\r\n\r\n")
	r.accept().expect(connectGood)
}

func TestConnectIsRetriedAfter407(t *testing.T) {
	const challenge = "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 2\r\n\r\nno"
	r := newRig(t, asProxy(tlsOnly))
	client, server := r.open(connectGood)
	server.deliver(challenge, client)
	client.deliver(connectGood, server)
	server.deliver(established, client)
	client.deliver(goHello("good.test"), server)
}

func TestBytesAfterConnectWaitForItsAnswer(t *testing.T) {
	const next = "GET http://evil.test/ HTTP/1.1\r\n\r\n"
	r := newRig(t, asProxy(policy.Check{}))
	for _, answer := range []string{established, "HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n"} {
		client := r.connect()
		client.send(connectGood + next)
		server := r.accept()
		server.expect(connectGood)
		if server.deliver(answer, client); answer == established {
			server.expect(next)
		} else {
			client.expectReply(http.StatusForbidden, "evil.test")
			server.expectEnd(nil)
		}
	}
}

func TestTunnelIsHeldToItsCheck(t *testing.T) {
	good := helloWith(serverNames("good.test"))
	for name, c := range map[string]struct {
		check   policy.Check
		opening string
		passes  bool
	}{
		"Go's hello":         {tlsOnly, goHello("GOOD.test"), true},
		"tiny records":       {tlsOnly, inRecords(goHello("good.test")[recordHeader:], 1), true},
		"15 KiB":             {tlsOnly, inRecords(helloWith(padding(15<<10)+serverNames("good.test")), 4000), true},
		"hello or HTTP":      {tlsOrHTTP, goHello("good.test"), true},
		"HTTP or hello":      {tlsOrHTTP, get, true},
		"plain":              {tlsOrPlain, "SSH-2.0-x\r\n", true},
		"no check":           {policy.Check{}, goHello("evil.test"), true},
		"another name":       {tlsOnly, goHello("other.test"), false},
		"another, not plain": {tlsOrPlain, goHello("other.test"), false},
		"no name":            {tlsOnly, goHello(""), false},
		"two names":          {tlsOnly, inRecords(helloWith(serverNames("good.test", "evil.test")), 999), false},
		"two extensions":     {tlsOnly, inRecords(helloWith(serverNames("evil.test")+serverNames("good.test")), 999), false},
		"two hellos":         {tlsOnly, inRecords(good+helloWith(serverNames("evil.test")), 999), false},
		"17 KiB":             {tlsOnly, inRecords(helloWith(serverNames("good.test")+padding(17<<10)), 4000), false},
		"empty record":       {tlsOnly, "\x16\x03\x01\x00\x00" + inRecords(good, 999), false},
		"behind a warning":   {tlsOrPlain, "\x15\x03\x01\x00\x02\x01\x5a" + goHello("evil.test"), false},
		"not TLS":            {tlsOnly, get, false},
		"not HTTP":           {policy.Check{HTTP: true}, goHello("good.test"), false},
	} {
		t.Run(name+"/lock", func(t *testing.T) {
			r := newRig(t, asProxy(c.check))
			client, server := r.tunnel()
			if c.passes {
				client.deliver(c.opening, server)
				server.deliver(ok, client)
				r.wantCounts(1, 0)
				return
			}
			_, _ = client.Write([]byte(c.opening)) // the reset may come first
			server.expectReset()
			r.wantCounts(1, 1)
		})
		t.Run(name+"/audit", func(t *testing.T) { // also the control
			client, server := newRig(t, asProxy(c.check), auditing).tunnel()
			client.deliver(c.opening, server)
		})
	}
}

func TestServerMaySpeakFirstInATunnel(t *testing.T) {
	client, server := newRig(t, asProxy(tlsOrPlain)).tunnel()
	server.deliver("SSH-2.0-server", client)
	client.deliver("S", server)
	must(t, client.CloseWrite())
	server.expectEnd(nil)
	server.deliver("bye", client)
}

func TestRequestsInATunnelAreEachJudged(t *testing.T) {
	r := newRig(t, asProxy(tlsOrHTTP))
	client, server := r.tunnel()
	client.send(get + getEvil)
	server.expect(get)
	server.deliver(ok, client)
	client.expectReply(http.StatusForbidden, "evil.test:443")
	server.expectEnd(nil)
	r.wantJudged(Request{Host: "good.test", Port: 443, Proto: policy.TCP}, Request{Host: "good.test", Port: 443, Proto: policy.HTTP}, Request{Host: "evil.test", Port: 443, Proto: policy.HTTP})
	r.control(getEvil)
}

func TestTunnelToTheProxyItselfIsStillChecked(t *testing.T) {
	r := newRig(t, asProxy(policy.Check{Proxy: true}))
	client, server := r.tunnel()
	client.send("CONNECT evil.test:443 HTTP/1.1\r\n\r\n")
	client.expectReply(http.StatusForbidden, "evil.test:443")
	server.expectEnd(nil)
}

func TestDirectHelloIsJudged(t *testing.T) {
	r := newRig(t)
	client := r.connect()
	client.send(goHello("evil.test"))
	client.expectReset()
	r.wantCounts(0, 0)

	client, hello := r.connect(), goHello("good.test")
	for part := range slices.Chunk([]byte(hello), 7) {
		client.send(string(part))
	}
	server := r.accept()
	server.expect(hello)
	server.deliver("\x16reply", client)
	r.wantJudged(Request{Host: "evil.test", Port: r.port(), Proto: policy.TLS}, Request{Host: "good.test", Port: r.port(), Proto: policy.TLS})
}
