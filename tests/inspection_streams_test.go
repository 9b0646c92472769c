package tests

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/egressd/egressd/tests/lab"
)

func TestInspectedStreamsPassAndACutIsAnError(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	calls := grpc.NewServer()
	healthpb.RegisterHealthServer(calls, health.NewServer())
	l.World.Web.Handle("/grpc.health.v1.Health/", calls)
	l.World.Web.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			messages := websocket.NetConn(r.Context(), conn, websocket.MessageText)
			defer messages.Close()
			_, _ = io.Copy(messages, messages)
		}
	})
	l.World.Web.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "the first half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	guard := l.Attach("inspect = true\n" + allow("api.test"))
	agent := trusting(guard)
	check := func(what string, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", what, err)
		}
	}
	// The clients accept only the guard's certificate, so whatever reaches the server was inspected.
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(agent.Shell(`cat "$NODE_EXTRA_CA_CERTS"`).OK().Stdout))
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if issuer := state.PeerCertificates[0].Issuer.String(); !strings.Contains(issuer, guardIssuer) {
			return errors.New("the issuer is " + issuer)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()

	for _, version := range []string{"--http1.1", "--http2"} {
		try(agent, version, "-v", "https://api.test/cut").Fails().Says(guardIssuer)
	}
	wantRequests(t, l, "api.test", "/cut", "/cut")

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DialContext: guard.Dialer().DialContext}}
	socket, _, err := websocket.Dial(ctx, "wss://api.test/socket", &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // the library owns it
	check("open a WebSocket", err)
	defer socket.CloseNow() //nolint:errcheck // the test is over
	check("send a message", socket.Write(ctx, websocket.MessageText, []byte("ping")))
	if _, echo, err := socket.Read(ctx); string(echo) != "ping" {
		t.Fatalf("the WebSocket gave %q, %v", echo, err)
	}

	conn, err := grpc.NewClient("passthrough:///api.test:443", grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(ctx context.Context, to string) (net.Conn, error) {
			return guard.Dialer().DialContext(ctx, "tcp", to)
		}))
	check("set up gRPC", err)
	defer conn.Close()
	service := healthpb.NewHealthClient(conn)
	if _, err := service.Check(ctx, &healthpb.HealthCheckRequest{Service: "other"}); status.Code(err) != codes.NotFound {
		t.Fatalf("a call's status came as %v", err)
	}
	updates, err := service.Watch(ctx, &healthpb.HealthCheckRequest{})
	check("start a stream", err)
	_, err = updates.Recv()
	check("read the stream", err)

	guard.Reload("inspect = true\n" + allow("other.test")).OK()
	if _, err := updates.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the revoked stream ended in %v", err)
	}
	if _, _, err := socket.Read(ctx); err == nil || ctx.Err() != nil || websocket.CloseStatus(err) != -1 {
		t.Errorf("the revoked WebSocket ended in %v", err)
	}
}
