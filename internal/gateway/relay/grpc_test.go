package relay

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func TestInspectedGRPC(t *testing.T) {
	r, service, server := newInspected(t, routes["HTTP/2"]), health.NewServer(), grpc.NewServer()
	healthpb.RegisterHealthServer(server, service)
	r.web.Handle("/", server)
	conn, err := grpc.NewClient("passthrough:///good.test", grpc.WithTransportCredentials(credentials.NewTLS(r.transport.TLSClientConfig)),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return r.transport.DialContext(ctx, "tcp", address)
		}))
	must(t, err)
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	// The status of each call is in its trailers.
	_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{})
	must(t, err)
	if _, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "other"}); status.Code(err) != codes.NotFound {
		t.Errorf("got %v", err)
	}
	updates, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	must(t, err)
	for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
		if got, err := updates.Recv(); got.GetStatus() != want {
			t.Fatalf("got %v, %v", got, err)
		}
		service.Shutdown()
	}
	r.revoke("good.test")
	if _, err := updates.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the cut stream ended in %v", err)
	}
}
