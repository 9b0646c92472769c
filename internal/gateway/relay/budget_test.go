package relay

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/tests/lab"
)

func TestBurstPastTheBudgetIsQueuedAndLosesNothing(t *testing.T) {
	const requests = 300
	page := bytes.Repeat([]byte("x"), 100_000)
	for name, clients := range map[string]int{"HTTP/1.1": requests, "HTTP/2": requests, "HTTP/2 to HTTP/1.1": 3} {
		r := newInspected(t, routes[name])
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body)
			_, _ = w.Write(page)
		})
		var done sync.WaitGroup
		for range clients {
			transport := r.transport.Clone()
			transport.TLSClientConfig.NextProtos, transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = nil, 1, -min(1, clients/requests)
			defer transport.CloseIdleConnections()
			for range min(100, requests/clients) {
				done.Go(func() {
					response, err := (&http.Client{Transport: transport}).Post("https://good.test/", "", bytes.NewReader(page))
					if err == nil {
						defer response.Body.Close()
						_, err = io.Copy(io.Discard, response.Body)
					}
					if err != nil {
						t.Errorf("%s: %v", name, err)
					}
				})
			}
		}
		done.Wait()
	}
}

type helloRecorder struct {
	net.Conn
	to io.Writer
}

func (h helloRecorder) Write(data []byte) (int, error) { return h.to.Write(data) }
func (helloRecorder) Read([]byte) (int, error)         { return 0, io.EOF }

// A handshake message may be 256 KiB long, and TLS holds it until it is whole.
func TestUnfinishedHandshakeMessagesCountAgainstTheBudget(t *testing.T) {
	r := newInspected(t, routes["HTTP/1.1"])
	client := r.connect()
	var hello bytes.Buffer
	_ = tls.Client(helloRecorder{to: &hello}, &tls.Config{ServerName: "good.test", MaxVersion: tls.VersionTLS12}).Handshake()
	client.send(hello.String())
	client.send("\x16\x03\x03\x00\x04\x0b\x03\xff\x00" + strings.Repeat("\x16\x03\x03\x40\x00"+strings.Repeat("a", recordSize), 15))
	eventually(t, "the message to be declared", func() bool { return r.relay.budget.spent.Load() > 15*recordSize })
}

func TestUnreadDownloadsStayWithinTheBudget(t *testing.T) {
	r := newInspected(t, routes["HTTP/2"])
	r.web.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, lab.Pattern(1<<30)) })
	r.transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	var downloads []io.Reader
	for range 100 {
		downloads = append(downloads, r.open(http.MethodGet, "/", nil))
	}
	for _, download := range downloads {
		_, err := io.CopyN(io.Discard, download, 500_000)
		must(t, err)
	}
	if spent := r.relay.budget.spent.Load(); spent < 1<<20 || spent > softBudget {
		t.Errorf("they hold %d bytes", spent)
	}
}

func TestUploadThatIsBeingReadOutlastsIdleConnections(t *testing.T) {
	r := newInspected(t, routes["HTTP/1.1"])
	upload, feed := io.Pipe()
	answered := make(chan error)
	go func() {
		response, err := r.send(http.MethodPost, "/read", upload, "Expect", "100-continue")
		if err == nil {
			response.Body.Close()
		}
		answered <- err
	}()
	_, _ = io.WriteString(feed, "the client sends this once the body is being read")
	idle := r.connect()
	eventually(t, "the idle connection", func() bool { return len(r.relay.snapshot()) == 2 })
	r.relay.evict(mostExpendable)
	idle.expectReset()
	feed.Close()
	must(t, <-answered)
}

func TestOnlyALastingShortageEndsTheCostlyConnection(t *testing.T) {
	r := newRig(t)
	costly, costlyServer := r.open(get)
	memory := r.relay.snapshot()[0].client
	cheap, cheapServer := r.open(get)

	memory.Hold(hardBudget)
	costlyServer.send(endless)
	eventually(t, "the shortage to be noticed", r.relay.budget.shedding.Load)
	memory.Hold(-hardBudget)
	costly.expect(endless)

	memory.Hold(hardBudget)
	costly.expectReset()
	cheapServer.deliver(ok, cheap)
}

func TestEvictedIdleConnectionEndsInGoodOrder(t *testing.T) {
	r := newRig(t, func(r *rig) { r.route = "one route" })
	client, server := r.open(get)
	server.send(ok)
	eventually(t, "the response to leave", r.relay.snapshot()[0].inflight.betweenRequests)
	r.relay.evict(mostExpendable)
	client.expect(ok)
	client.expectEnd(nil)
}

func TestDecodersStayWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay, cost := &Relay{}, inspect.Coding("zstd").Cost()
		var waiting sync.WaitGroup
		var admitted atomic.Int32
		for range 20 {
			waiting.Go(func() {
				if (&account{relay: relay}).holdWhenFree(cost) {
					admitted.Add(1)
				}
			})
		}
		if waiting.Wait(); int(admitted.Load()) != hardBudget/cost || relay.isOverspent() {
			t.Errorf("%d decoders hold %d bytes", admitted.Load(), relay.budget.spent.Load())
		}
	})
}
