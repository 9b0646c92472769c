package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// withFramedServer has a server of HTTP/2 that leaves each request's head to answer.
func withFramedServer(t *testing.T, answer func(*http2.Framer, *http2.MetaHeadersFrame)) *inspected {
	world, roots := newAuthority(t)
	config, listener := world.ServerConfig().Clone(), listen(t)
	config.NextProtos = []string{"h2"}
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := tls.NewListener(listener, config).Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		framer := http2.NewFramer(conn, conn)
		framer.ReadMetaHeaders = hpack.NewDecoder(4<<10, nil)
		for err = errors.Join(h2.ReadPreface(conn), framer.WriteSettings()); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			if head, isHead := frame.(*http2.MetaHeadersFrame); isHead {
				answer(framer, head)
			}
		}
	}()
	return newInspected(t, routes["HTTP/2"], func(r *rig) {
		edit := r.editOrigin
		r.relay.roots, r.editOrigin = roots, func(o *Origin) {
			edit(o)
			dial := o.Dial
			o.Dial = func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
				return dial(ctx, listener.Addr().(*net.TCPAddr).AddrPort())
			}
		}
	})
}

func TestClientLearnsWhyTheServerResetItsStream(t *testing.T) {
	for code, want := range map[http2.ErrCode]string{http2.ErrCodeHTTP11Required: "HTTP_1_1_REQUIRED", http2.ErrCodeNo: "INTERNAL_ERROR"} {
		r := withFramedServer(t, func(framer *http2.Framer, head *http2.MetaHeadersFrame) {
			_ = framer.WriteRSTStream(head.StreamID, code)
		})
		if _, err := r.send(http.MethodPost, "/", nil); err == nil || !strings.Contains(err.Error(), want) { //nolint:bodyclose // it must fail
			t.Errorf("%v became %v", code, err)
		}
	}
}

func TestSecretStaysOutOfTheHeaderTable(t *testing.T) {
	sensitive := make(chan map[string]string, 1)
	r := withFramedServer(t, func(framer *http2.Framer, head *http2.MetaHeadersFrame) {
		fields := map[string]string{}
		for _, field := range head.Fields {
			if field.Sensitive {
				fields[field.Name] = field.Value
			}
		}
		sensitive <- fields
		const statusOK = "\x88" // in HPACK
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: head.StreamID, BlockFragment: []byte(statusOK), EndStream: true, EndHeaders: true})
	})
	r.fetch(http.MethodGet, "/", nil, "X-Api-Key", r.placeholder, "X-Other", "public")
	if got := <-sensitive; !maps.Equal(got, map[string]string{"x-api-key": realToken}) {
		t.Errorf("never indexed: %v", got)
	}
}
