package relay

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

func sharing(r *rig) { r.route = "one route" }

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

// leave closes a client, and waits until the relay has dealt with its server connection.
func (r *rig) leave(client interface{ Close() error }) {
	r.t.Helper()
	client.Close()
	eventually(r.t, "the session to end", func() bool { return len(r.relay.snapshot()) == 0 })
}

// usedServer returns the server's end of a connection whose client has gone.
func (r *rig) usedServer() end {
	client, server := r.open(get)
	server.deliver(ok, client)
	r.leave(client)
	return server
}

func TestServerConnectionServesTheNextClient(t *testing.T) {
	r := newRig(t, sharing)
	server := r.usedServer()
	for range 3 {
		client := r.connect()
		client.send("GET / HTTP/1.1\r\nConnection: close\r\nHost: good.test\r\n\r\n")
		server.expect(get)
		server.send("HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
		client.expect("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
		client.expectEnd(nil)
		r.leave(client)
	}
	r.wantCounts(1, 0)
	r.revoke("other.test")
	server.expectEnd(nil)
}

func TestConnectionsWithStateAreNotShared(t *testing.T) {
	withField := func(head, field string) string { return strings.Replace(head, "\r\n", "\r\n"+field+"\r\n", 1) }
	for name, c := range map[string]struct{ request, response string }{
		"NTLM":            {withField(get, "Authorization: NTLM TlRM"), ok},
		"Negotiate":       {get, withField(ok, "WWW-Authenticate: Basic realm=a, Negotiate")},
		"half a response": {get, strings.TrimSuffix(ok, "k")},
		"half a request":  {post + "Content-Length: 9\r\n\r\nhalf", ok},
		"extra bytes":     {get, ok + "more"},
		"server closes":   {get, withField(ok, "Connection: close")},
		"upgraded":        {upgrade, switched},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := newRig(t, sharing).open(c.request)
			server.deliver(c.response, client)
			client.Close()
			server.expectEnd(nil)
		})
	}
}

func TestOnlyARepeatableRequestForTheSameHostBorrows(t *testing.T) {
	r := newRig(t, sharing)
	r.usedServer()
	r.open(post + "Content-Length: 0\r\n\r\n")
	r.open("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
	r.wantCounts(3, 0)
}

func TestBorrowedConnectionThatDiesIsReplacedUnseen(t *testing.T) {
	r := newRig(t, sharing)
	stale := r.usedServer()
	client := r.connect()
	client.send(get)
	stale.expect(get)
	stale.Close()
	server := r.accept()
	server.expect(get)
	server.deliver(ok, client)
}

func TestDialFallsBackPastDeadAndRefusingAddresses(t *testing.T) {
	dead, refusing, live := netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.1")
	connectingTo := func(dest netip.Addr, granted ...netip.Addr) *rig {
		return newRig(t, func(r *rig) {
			r.addresses = granted
			r.editOrigin = func(o *Origin) {
				dial := o.Dial
				o.Dest = netip.AddrPortFrom(dest, o.Dest.Port())
				o.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
					if to.Addr() == dead {
						<-ctx.Done()
					}
					return dial(ctx, to)
				}
			}
		})
	}
	client, server := connectingTo(dead, refusing, live, dead).open(get)
	server.deliver(ok, client)

	// An address that is not the name's own has no others to fall back to.
	client = connectingTo(refusing, live).connect()
	client.send(get)
	client.expectReset()
}
