package relay

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/egressd/egressd/policy"
)

// BenchmarkDownload sends one response of a MiB an iteration.
func BenchmarkDownload(b *testing.B) {
	back := listen(b)
	defer back.Close()
	client, err := net.Dial("tcp", startRelay(b, back.Addr().String()))
	must(b, err)
	defer client.Close()
	_, err = io.WriteString(client, get)
	must(b, err)
	server, err := back.Accept()
	must(b, err)
	defer server.Close()
	go func() {
		_, err := io.WriteString(server, endless)
		for block := make([]byte, 1<<20); err == nil; {
			_, err = server.Write(block)
		}
	}()
	block := make([]byte, 1<<20)
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		_, err := io.ReadFull(client, block)
		must(b, err)
	}
}

func startRelay(b *testing.B, server string) (address string) {
	front, relay, dest := listen(b), &Relay{}, netip.MustParseAddrPort(server)
	dialer := net.Dialer{KeepAlive: -1}
	go serveAll(front, relay, Origin{
		Dest:      dest,
		Addresses: func(Request) []netip.Addr { return nil },
		Dial: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", server)
		},
		Judge: func(context.Context, Request) policy.Decision { return policy.Decision{Verdict: policy.Allow} },
	})
	b.Cleanup(func() {
		front.Close()
		relay.Close()
	})
	return front.Addr().String()
}
