package relay

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

const realToken = "tok_MadeUp0123456789abcdefghijKLMNOPQRS"

// inspected is a rig whose server is a web server behind TLS. The relay refuses paths that start
// with /refused, reads the bodies of those that start with /read, and has one secret.
type inspected struct {
	*rig
	web         *http.ServeMux
	transport   *http.Transport
	placeholder string

	faults  []Fault
	reached []string
	traffic event.Traffic
}

// route is a way from a client to a server: the protocol of each, and whether a proxy is between.
type route struct {
	client, server string
	proxy          bool
}

var routes = map[string]route{
	"HTTP/1.1": {"http/1.1", "http/1.1", false}, "HTTP/2": {"h2", "h2", false}, "HTTP/2 to HTTP/1.1": {"h2", "http/1.1", false},
	"HTTP/1.1 by proxy": {"http/1.1", "http/1.1", true}, "HTTP/2 to HTTP/1.1 by proxy": {"h2", "http/1.1", true},
}

func onEveryRoute(t *testing.T, test func(t *testing.T, r *inspected)) {
	for name, via := range routes {
		t.Run(name, func(t *testing.T) { test(t, newInspected(t, via)) })
	}
}

func newAuthority(t testing.TB) (*inspect.Authority, *x509.CertPool) {
	authority, err := inspect.OpenAuthority(filepath.Join(t.TempDir(), "authority.pem"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.Root())
	return authority, roots
}

func newInspected(t *testing.T, via route, options ...func(*rig)) *inspected {
	guard, guardRoots := newAuthority(t)
	world, worldRoots := newAuthority(t)
	secret, err := inspect.NewSecret("guard", "TOKEN", realToken)
	must(t, err)
	r, secrets := &inspected{web: http.NewServeMux(), placeholder: secret.Placeholder}, inspect.NewSecrets([]inspect.Secret{secret})
	r.rig = newRig(t, slices.Insert(options, 0, func(base *rig) {
		base.relay.roots, base.route, base.proxy = worldRoots, "one route", via.proxy
		base.check, base.addresses = policy.Check{TLS: true, Inspect: true}, []netip.Addr{netip.MustParseAddr("127.0.0.1")}
		base.editOrigin = func(o *Origin) {
			o.Inspected = !via.proxy
			o.Certificates = func() (*tls.Config, error) { return guard.ServerConfig(), nil }
			o.Report = func(_ Request, fault Fault) { base.locked(func() { r.faults = append(r.faults, fault) }) }
			o.Examine = func(_ context.Context, m *Message) Clearance { return examineByPath(m, secrets) }
			o.Count = func(_ Request, more event.Traffic) {
				base.locked(func() {
					r.traffic.Connections, r.traffic.Received = r.traffic.Connections+more.Connections, r.traffic.Received+more.Received
				})
			}
		}
	})...)

	config := world.ServerConfig().Clone()
	config.NextProtos = []string{via.server, "http/1.1"}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.locked(func() { r.reached = append(r.reached, request.Host+request.RequestURI) })
		r.web.ServeHTTP(w, request)
	})}
	go func() { _ = server.Serve(tls.NewListener(tunnelListener{r.back, via.proxy}, config)) }()

	r.transport = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: guardRoots}, ForceAttemptHTTP2: via.client == "h2", DisableCompression: true,
		ExpectContinueTimeout: lab.Patience,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.front.Addr().String())
			if err == nil && via.proxy {
				_, _ = io.WriteString(conn, "CONNECT "+address+" HTTP/1.1\r\n\r\n")
				_, err = io.ReadFull(conn, make([]byte, len(tunnelOpen)))
			}
			return conn, err
		},
	}
	t.Cleanup(func() {
		r.transport.CloseIdleConnections()
		server.Close()
	})
	return r
}

func examineByPath(m *Message, secrets *inspect.Secrets) Clearance {
	c := Clearance{Passes: !strings.HasPrefix(m.Path, "/refused"), Why: "path: not this one", Secrets: secrets}
	if strings.HasPrefix(m.Path, "/read") {
		body, err := io.ReadAll(m.Body)
		c.Passes, c.Body = err == nil, io.NopCloser(bytes.NewReader(body))
	}
	return c
}

const tunnelOpen = "HTTP/1.1 200 OK\r\n\r\n"

// tunnelListener plays the proxy in front of the server.
type tunnelListener struct {
	net.Listener
	isProxy bool
}

func (l tunnelListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && l.isProxy {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, tunnelOpen)
	}
	return conn, err
}

// send makes a request to good.test. The fields are names and values in turn.
func (r *inspected) send(method, path string, body io.Reader, fields ...string) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	r.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, "https://good.test"+path, body)
	must(r.t, err)
	for i := 0; i < len(fields); i += 2 {
		request.Header.Set(fields[i], fields[i+1])
	}
	request.Host = request.Header.Get("Host")
	return r.transport.RoundTrip(request)
}

// reply is a whole response.
type reply struct {
	status          int
	header, trailer http.Header
	body            string
}

func (r *inspected) fetch(method, path string, body io.Reader, fields ...string) reply {
	r.t.Helper()
	response, err := r.send(method, path, body, fields...)
	must(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(r.t, err)
	return reply{response.StatusCode, response.Header, response.Trailer, string(text)}
}

// open starts a response that the test goes on to read.
func (r *inspected) open(method, path string, body io.Reader, fields ...string) io.ReadCloser {
	r.t.Helper()
	response, err := r.send(method, path, body, fields...)
	must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	return response.Body
}

func (r *inspected) wantRefused(got reply, why string, faults ...Fault) {
	r.t.Helper()
	r.locked(func() {
		if got.status != http.StatusForbidden || !strings.Contains(got.body, why) || len(r.reached) > 0 || !slices.Equal(r.faults, faults) {
			r.t.Errorf("got %d %q with faults %v, and the server saw %q", got.status, got.body, r.faults, r.reached)
		}
	})
}

func wantText(t *testing.T, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(from, got); err != nil || string(got) != want {
		t.Fatalf("got %q (%v), want %q", got[:n], err, want)
	}
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}
