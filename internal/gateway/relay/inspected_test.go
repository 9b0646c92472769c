package relay

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestInspectedRequestsArriveIntact(t *testing.T) {
	const size = 3 << 20
	digest, _ := lab.Digest(lab.Pattern(size))
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			got, _ := lab.Digest(request.Body)
			w.Header().Set("Trailer", "Got")
			w.Header().Set("Seen", fmt.Sprint(request.RequestURI, request.Header["Accept-Encoding"], request.Header["User-Agent"]))
			_, _ = io.Copy(w, lab.Pattern(size))
			w.Header().Set("Got", got)
		})
		whole, _ := io.ReadAll(lab.Pattern(size))
		for _, path := range []string{"/@a%2fb?x=%7e&y", "/read"} {
			for _, body := range []io.Reader{lab.Pattern(size), strings.NewReader(string(whole))} { // chunked, and of known length
				got := r.fetch(http.MethodPost, path, body, "User-Agent", "", "Expect", "100-continue")
				if got.body != string(whole) || got.trailer.Get("Got") != digest || got.header.Get("Seen") != path+"[] []" {
					t.Fatalf("%s: got %d with %v, %d bytes and trailers %v", path, got.status, got.header, len(got.body), got.trailer)
				}
			}
		}
		eventually(t, "the open connection to be counted", func() (counted bool) {
			r.locked(func() { counted = r.traffic.Connections == 1 && r.traffic.Received >= 4*size })
			return counted
		})
	})
}

func TestInspectedRefusalsReachNoServer(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		r.wantRefused(r.fetch(http.MethodPost, "/refused", lab.Pattern(1<<20)), "(path: not this one)")
		r.wantRefused(r.fetch(http.MethodGet, "/", nil, "Host", "tenant.test"), "(name: ", Unreadable)
		r.wantRefused(r.fetch(http.MethodGet, "/", nil, "Content_Length", "1"), "(name: ", Unreadable, Unreadable)
		if got := r.fetch(http.MethodGet, "/", nil); got.status != http.StatusNotFound {
			t.Errorf("the control got %v", got)
		}
	})
}

func TestUnverifiedServerGetsNoRequest(t *testing.T) {
	for _, via := range routes {
		r := newInspected(t, via, func(r *rig) { r.relay.roots = x509.NewCertPool() })
		r.wantRefused(r.fetch(http.MethodGet, "/", nil, "Authorization", r.placeholder), "(certificate: ", ServerUnverified)
	}
}

func TestDistrustingClientIsReported(t *testing.T) {
	r := newInspected(t, routes["HTTP/1.1"])
	if tls.Client(r.connect(), &tls.Config{ServerName: "good.test", RootCAs: x509.NewCertPool()}).Handshake() == nil {
		t.Fatal("the handshake succeeded")
	}
	eventually(t, "the report", func() (reported bool) {
		r.locked(func() { reported = slices.Equal(r.faults, []Fault{ClientDistrusts}) })
		return reported
	})
}

func TestInspectedNameIsDialledOnlyWhereItIsGranted(t *testing.T) {
	for _, name := range []string{"HTTP/1.1", "HTTP/2"} {
		r := newInspected(t, routes[name], func(r *rig) { r.addresses = []netip.Addr{netip.MustParseAddr("127.0.0.2")} })
		if _, err := r.send(http.MethodGet, "/", nil); err == nil { //nolint:bodyclose // it must fail
			t.Error("the server at the client's own choice of address answered")
		}
	}
}

func TestStreamsArriveAtOnceAndACutIsAnError(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			flush(w, "")
			for one := make([]byte, 1); ; flush(w, string(one)) {
				if n, _ := request.Body.Read(one); n == 0 || one[0] == '!' {
					panic(http.ErrAbortHandler)
				}
			}
		})
		upload, feed := io.Pipe()
		defer feed.Close()
		go func() { _, _ = io.WriteString(feed, "a") }()
		download := r.open(http.MethodPost, "/", upload)
		wantText(t, download, "a")
		for _, piece := range []string{"t", "o", "k", "_", "\n"} { // the public start of the secret
			_, _ = io.WriteString(feed, piece)
			wantText(t, download, piece)
		}
		_, _ = io.WriteString(feed, "!")
		feed.Close()
		if _, err := io.ReadAll(download); err == nil {
			t.Error("the cut stream ended in good order")
		}
	})
}

func TestRevokedInspectedStreamIsCut(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		ended := make(chan struct{})
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			flush(w, "start")
			<-request.Context().Done()
			close(ended)
		})
		download := r.open(http.MethodGet, "/", nil)
		wantText(t, download, "start")
		r.revoke("good.test")
		if _, err := io.ReadAll(download); err == nil {
			t.Error("the cut stream ended in good order")
		}
		<-ended
	})
}

func TestPassedThroughConnectionEndsWhenItsHostBecomesInspected(t *testing.T) {
	r := newRig(t)
	client, server := r.open(goHello("good.test"))
	r.relay.Recheck()
	server.deliver("more", client)
	r.locked(func() { r.check.Inspect = true })
	r.relay.Recheck()
	client.expectReset()
}

type flushWriter interface {
	io.WriteCloser
	Flush() error
}

func serveEcho(w http.ResponseWriter, request *http.Request) {
	echo := request.Header.Get("Authorization")
	if echo != "Bearer "+realToken {
		http.Error(w, "no token", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Echo", echo)
	var packer flushWriter
	switch form := request.URL.Query().Get("form"); form {
	case "whole":
		_, _ = io.WriteString(w, echo)
	case "length":
		w.Header().Set("Content-Length", strconv.Itoa(len(echo)))
		fallthrough
	case "pieces":
		for _, c := range echo {
			flush(w, string(c))
		}
		w.Header().Set(http.TrailerPrefix+"Echo", echo)
	case "zstd":
		packer, _ = zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		fallthrough
	default:
		if w.Header().Set("Content-Encoding", form); packer == nil {
			packer = gzip.NewWriter(w)
		}
		_, _ = io.WriteString(packer, echo[:20])
		_ = packer.Flush()
		_, _ = io.WriteString(packer, echo[20:])
		packer.Close()
	}
}

func TestEchoedSecretIsNotHandedOver(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		r.web.HandleFunc("/", serveEcho)
		sent := "Bearer " + r.placeholder
		for _, form := range []string{"whole", "length", "pieces", "gzip", "zstd"} {
			got := r.fetch(http.MethodGet, "/?form="+form, nil, "Authorization", sent)
			if got.body != sent || got.header.Get("Echo") != sent || got.header.Get("Content-Encoding") != "" ||
				form == "pieces" && got.trailer.Get("Echo") != sent {
				t.Errorf("%s: got %+v", form, got)
			}
		}
		if got := r.fetch(http.MethodGet, "/?form=br", nil, "Authorization", sent); got.status != http.StatusBadGateway || got.header.Get("Echo") != "" {
			t.Errorf("an unknown coding gave %+v", got)
		}
	})
}

func TestNotEvenAuditOpensAnInspectedTunnelToAnotherName(t *testing.T) {
	r := newRig(t, asProxy(policy.Check{TLS: true, Inspect: true}), auditing, func(r *rig) {
		r.editOrigin = func(o *Origin) { o.Report = func(Request, Fault) {} }
	})
	client, server := r.tunnel()
	client.send(goHello("other.test"))
	server.expectReset()
}

func TestInspectedWebSocket(t *testing.T) {
	for _, name := range []string{"HTTP/1.1", "HTTP/1.1 by proxy"} {
		t.Run(name, func(t *testing.T) {
			r := newInspected(t, routes[name])
			r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
				conn, err := websocket.Accept(w, request, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
				if err != nil {
					return
				}
				defer conn.CloseNow() //nolint:errcheck // the client has gone
				_, padding, _ := conn.Read(request.Context())
				echo := string(padding) + request.Header.Get("Authorization")
				_ = conn.Write(request.Context(), websocket.MessageText, []byte(echo))
				fragments, _ := conn.Writer(request.Context(), websocket.MessageText)
				_, _ = io.WriteString(fragments, echo[:len(echo)-20])
				_, _ = io.WriteString(fragments, echo[len(echo)-20:])
				fragments.Close()
				_, _, _ = conn.Read(request.Context())
			})
			conn, _, err := websocket.Dial(t.Context(), "wss://good.test/", &websocket.DialOptions{ //nolint:bodyclose // the library owns it
				HTTPClient: &http.Client{Transport: r.transport}, HTTPHeader: http.Header{"Authorization": {r.placeholder}},
				CompressionMode: websocket.CompressionContextTakeover,
			})
			must(t, err)
			defer conn.CloseNow() //nolint:errcheck // the test is over
			padding := strings.Repeat("a", 20_000)
			must(t, conn.Write(t.Context(), websocket.MessageText, []byte(padding)))
			for range 2 {
				if _, got, err := conn.Read(t.Context()); string(got) != padding+r.placeholder {
					t.Fatalf("got %q, %v", strings.TrimPrefix(string(got), padding), err)
				}
			}
		})
	}
}

// Codex refuses an upgrade whose answer comes in many records.
func TestUpgradeIsAnsweredInOneRecord(t *testing.T) {
	r := newInspected(t, routes["HTTP/1.1"])
	r.web.HandleFunc("/ws", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		for line := range strings.Lines(switched) {
			_, _ = io.WriteString(conn, line)
		}
	})
	client := tls.Client(r.connect(), &tls.Config{ServerName: "good.test", RootCAs: r.transport.TLSClientConfig.RootCAs})
	_, err := io.WriteString(client, upgrade)
	must(t, err)
	record := make([]byte, recordSize)
	if n, err := client.Read(record); string(record[:n]) != switched {
		t.Errorf("got %q, %v", record[:n], err)
	}
}

func TestInspectedClientsShareOneServerConnection(t *testing.T) {
	for _, name := range []string{"HTTP/1.1", "HTTP/2"} {
		r := newInspected(t, routes[name])
		for range 3 {
			r.fetch(http.MethodGet, "/", nil)
			eventually(t, "the session to end", func() bool {
				r.transport.CloseIdleConnections()
				return len(r.relay.snapshot()) == 0
			})
		}
		r.wantCounts(1, 0)
	}
}

func TestManyStreamsAtOnce(t *testing.T) {
	for _, name := range []string{"HTTP/2", "HTTP/2 to HTTP/1.1 by proxy"} {
		wantManyStreams(t, newInspected(t, routes[name]))
	}
}

func wantManyStreams(t *testing.T, r *inspected) {
	const streams = 30
	var arrived, done sync.WaitGroup
	arrived.Add(streams)
	r.web.HandleFunc("/wait", func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() })
	r.fetch(http.MethodGet, "/", nil)
	for i := range streams {
		done.Go(func() {
			if got := r.fetch(http.MethodGet, "/wait", nil, "Content-Type", []string{"text/plain", "application/grpc"}[i%2]); got.status != http.StatusOK {
				t.Errorf("got %+v", got)
			}
		})
	}
	done.Wait()
}
