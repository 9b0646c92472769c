package relay

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

const (
	upgrade  = "GET /ws HTTP/1.1\r\nHost: good.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	switched = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
)

// Each step is sent only when the one before has arrived, so any buffering would hang. Even
// steps are the client's.
var conversations = map[string][]string{
	"order and case":  {"GET /a?b=%20é HTTP/1.1\r\nzeta:  1 \r\nhOsT:\tGood.Test.:81\r\nA_b: é\r\nzeta:\r\n\r\n", ok},
	"HTTP/1.0":        {"GET / HTTP/1.0\r\nHost: good.test\r\n\r\n", "HTTP/1.0 200 OK\nContent-Length: 1\n\nx"},
	"absolute form":   {"GET http://u:p@good.test/ HTTP/1.1\r\nHost: GOOD.test:80\r\n\r\n", ok},
	"asterisk":        {"OPTIONS * HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n", ok},
	"HEAD":            {"HEAD / HTTP/1.1\r\nHost: good.test\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"},
	"204":             {get, "HTTP/1.1 204 No Content\r\n\r\n"},
	"304":             {get, "HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n"},
	"early hints":     {get, "HTTP/1.1 103 Early Hints\r\n\r\n", "", ok},
	"stray line end":  {get, ok + "\r\n"},
	"request as body": {post + fmt.Sprintf("Content-Length: %d\r\n\r\n", len(getEvil)) + getEvil, ok},
	"100-continue":    {post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n", "hi", ok},
	"early response":  {post + "Content-Length: 2\r\n\r\n", ok, "hi"},
	"refused upgrade": {upgrade, ok},
	"large heads": {
		post + "Cookie: " + strings.Repeat("c", 60<<10) + "\r\n\r\n",
		"HTTP/1.1 204 OK\r\n" + strings.Repeat("Set-Cookie: "+strings.Repeat("c", 30<<10)+"\r\n", 4) + "\r\n",
	},
	"streams both ways": {
		chunked + "5\r\nhe", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "llo\r\n", "A\r\n01234",
		"1;a=b;c=\"d e\"\r\n!\r\n", "56789\r\n", "0\r\nChecksum: 1\r\n\r\n", "0\r\nStatus: 0\r\n\r\n",
	},
}

func TestOrdinaryTrafficIsUnchanged(t *testing.T) {
	for name, steps := range conversations {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			client, server := r.open(steps[0])
			for from, to, i := server, client, 1; i < len(steps); from, to, i = to, from, i+1 {
				from.deliver(steps[i], to)
			}
			// The relay must have kept its place in both directions.
			client.deliver(get, server)
			server.deliver(ok, client)
			client.send(getEvil)
			client.expectReply(http.StatusForbidden, "evil.test", "unlisted")
			server.expectEnd(nil)
			r.wantCounts(1, 0)
		})
	}
}

var ambiguousRequests = map[string]string{
	"two hosts":            post + "Host: evil.test\r\n\r\n",
	"the same host twice":  post + "Host: good.test\r\n\r\n",
	"list of hosts":        "GET / HTTP/1.1\r\nHost: good.test,evil.test\r\n\r\n",
	"userinfo in Host":     "GET / HTTP/1.1\r\nHost: good.test:1@evil.test\r\n\r\n",
	"name as port":         "GET / HTTP/1.1\r\nHost: good.test:evil.test\r\n\r\n",
	"Unicode host":         "GET / HTTP/1.1\r\nHost: ｇood.test\r\n\r\n",
	"escape in host":       "GET / HTTP/1.1\r\nHost: \x1b[2J\r\n\r\n",
	"empty host":           "GET / HTTP/1.1\r\nHost:\r\n\r\n",
	"no host":              "GET / HTTP/1.0\r\n\r\n",
	"URL against Host":     "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"Host against URL":     "GET http://good.test/ HTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"fragment in URL":      "GET http://evil.test#@good.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"backslash in URL":     "GET http://evil.test\\@good.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"target with no slash": "GET @evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"two lengths":          post + "Content-Length: 0\r\nContent-Length: 0\r\n\r\n",
	"signed length":        post + "Content-Length: +1\r\n\r\nx",
	"octal length":         post + "Content-Length: 010\r\n\r\n",
	"empty length":         post + "Content-Length:\r\n\r\n",
	"huge length":          post + "Content-Length: 18446744073709551617\r\n\r\nx",
	"length and chunks":    post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	"chunked twice":        post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	"other coding":         post + "Transfer-Encoding: identity, chunked\r\n\r\n0\r\n\r\n",
	"Kelvin sign":          post + "Transfer-Encoding: chun\u212aed\r\n\r\n0\r\n\r\n",
	"chunks in HTTP/1.0":   strings.Replace(chunked, "1.1", "1.0", 1) + "0\r\n\r\n",
	"underscore":           post + "Transfer_Encoding: chunked\r\n\r\n",
	"space before colon":   post + "Content-Length : 1\r\n\r\n",
	"hop-by-hop length":    post + "Connection: close, content-length\r\nContent-Length: 1\r\n\r\nx",
	"two upgrades":         post + "Upgrade: h2c\r\nUpgrade: websocket\r\n\r\n",
	"folded line":          post + "A: b\r\n Host: evil.test\r\n\r\n",
	"bare LF":              post + "A: b\nHost: evil.test\r\n\r\n",
	"bare CR":              post + "A: b\rHost: evil.test\r\n\r\n",
	"NUL":                  post + "A: \x00\r\n\r\n",
	"HTTP/0.9":             "GET /\r\n",
	"h2c preface":          "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
	"binary":               "\x00\x01",
	"lower-case HEAD":      "head / HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"CONNECT":              "CONNECT good.test:443 HTTP/1.1\r\nHost: good.test\r\n\r\n",
	"head too large":       post + strings.Repeat("A: b\r\n", maxHead/6) + "\r\n",
	"LF in an extension":   chunked + "1;a\nb\r\nx\r\n0\r\n\r\n",
	"open quote":           chunked + "1;a=\"\r\nx\r\n0\r\n\r\n",
	"hex prefix":           chunked + "0x1\r\nx\r\n0\r\n\r\n",
	"huge chunk":           chunked + "10000000000000001\r\nx\r\n0\r\n\r\n",
	"chunk overrun":        chunked + "1\r\nxyz0\r\n\r\n",
	"Host in a trailer":    chunked + "0\r\nHost: evil.test\r\n\r\n",
	"request in a trailer": chunked + "0\r\na: GET http://evil.test/ HTTP/1.0\r\n\r\n",
}

func TestAmbiguousRequestsNeverReachTheServer(t *testing.T) {
	for name, text := range ambiguousRequests {
		t.Run(name+"/lock", func(t *testing.T) {
			r := newRig(t)
			client := r.connect()
			client.send(text)
			client.expectReply(http.StatusForbidden, "(name: ")
			r.wantCounts(0, 1)

			client, server := r.open(get)
			client.send(text)
			server.deliver(ok, client)
			client.expectReply(http.StatusForbidden)
			server.expectEnd(nil)
		})
		t.Run(name+"/audit", func(t *testing.T) { // also the control
			r := newRig(t, auditing)
			client, server := r.open(text)
			server.deliver(ok, client)
			r.wantCounts(1, 1)
		})
	}
}

func TestLateFaultInABodyResetsBothEnds(t *testing.T) {
	r := newRig(t)
	client, server := r.open(chunked + "1\r\nx\r\n")
	client.send("0\n\r\n" + getEvil)
	server.expectReset()
	client.expectReset()
	r.wantCounts(1, 1)
	r.control("0\n\r\n" + getEvil)
}

func TestRefusedFirstRequestIsNotDialled(t *testing.T) {
	r := newRig(t)
	client := r.connect()
	// The client sends all of its body before it reads.
	client.send("POST / HTTP/1.1\r\nHost: evil.test:1\r\nContent-Length: 16777216\r\n\r\n" + strings.Repeat("x", 16<<20))
	client.expectReply(http.StatusForbidden, "evil.test", "unlisted")
	r.wantJudged(Request{Host: "evil.test", Port: r.port(), Proto: policy.HTTP})
	r.wantCounts(0, 0)
	r.control(getEvil)
}

func TestRefusedHEADHasNoBody(t *testing.T) {
	client := newRig(t).connect()
	client.send("HEAD / HTTP/1.1\r\nHost: evil.test\r\n\r\n")
	got, err := io.ReadAll(client)
	if text := string(got); err != nil || !strings.HasPrefix(text, "HTTP/1.1 403") || !strings.HasSuffix(text, "\r\n\r\n") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestPipelineIsAnsweredInOrder(t *testing.T) {
	const depth = 3 * maxPipeline
	r := newRig(t)
	client := r.connect()
	client.send(strings.Repeat(get+"\r\n", depth) + getEvil + get)
	server := r.accept()
	for range depth / maxPipeline {
		server.expect(strings.Repeat(get, maxPipeline))
		server.deliver(strings.Repeat(ok, maxPipeline), client)
	}
	client.expectReply(http.StatusForbidden, "evil.test")
	server.expectEnd(nil)
}

func TestWebSocket(t *testing.T) {
	r := newRig(t)
	client := r.connect()
	client.send(upgrade + "\x81early")
	server := r.accept()
	server.expect(upgrade)
	server.deliver(switched+"\x81hello", client)
	server.expect("\x81early")
	must(t, server.CloseWrite())
	client.expectEnd(nil)
	client.deliver("\x88bye", server)
}

func TestOnlyARealUpgradeOpensATunnel(t *testing.T) {
	for name, c := range map[string]struct{ request, response string }{
		"declined":            {upgrade, ok},
		"not asked for":       {get, switched},
		"to h2c":              {upgrade, strings.Replace(switched, "websocket", "h2c", 1)},
		"101 inside a body":   {upgrade, fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(switched), switched)},
		"unreadable response": {upgrade, "ICY 200 OK\r\n\r\n" + switched},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			client := r.connect()
			client.send(c.request + getEvil)
			server := r.accept()
			server.expect(c.request)
			server.deliver(c.response, client)
			server.expectEnd(nil)
			r.control(getEvil)
		})
	}
}

func TestUpgradesThatCarryRequestsAreNotOffered(t *testing.T) {
	for _, protocol := range []string{"h2c", "websocket, H2C", "TLS/1.2", "HTTP/2.0", "SPDY/3.1"} {
		t.Run(protocol, func(t *testing.T) {
			r := newRig(t)
			client := r.connect()
			client.send(post + "Upgrade: " + protocol + "\r\nContent-Length: 1\r\n\r\nx")
			server := r.accept()
			server.expect(post + "Content-Length: 1\r\n\r\nx")
			server.deliver(ok, client)
		})
	}
}

func TestResponsesThatCannotBeFramedStillArrive(t *testing.T) {
	for _, response := range []string{
		"HTTP/1.0 200 OK\r\n\r\nuntil the end", "no head at all", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
		"HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\nfolded", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1 \r\nx\r\n0\r\n\r\n",
	} {
		t.Run(response, func(t *testing.T) {
			client, server := newRig(t).open(get)
			server.send(response)
			server.Close()
			client.expect(response)
			client.expectEnd(nil)
		})
	}
}
