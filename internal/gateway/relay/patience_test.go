package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/egressd/egressd/tests/lab"
)

// age makes every connection look as if it had long been silent.
func (r *rig) age() {
	for _, s := range r.relay.snapshot() {
		s.lastHeard.Store(int64(clock() - time.Hour))
	}
}

// occupy takes bytes of the budget until the result is called, or the test ends.
func (r *rig) occupy(bytes int) (free func()) {
	other := &account{relay: r.relay}
	other.Hold(bytes)
	r.t.Cleanup(other.settle)
	return other.settle
}

func (r *inspected) serveEndlessly(path string) {
	r.web.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, lab.Pattern(1<<40)) })
}

// serveHalves answers with "first", and with "second" once the result is called.
func (r *inspected) serveHalves(path string) (finish func()) {
	ctx, finish := context.WithCancel(r.t.Context())
	r.web.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
		flush(w, "first")
		<-ctx.Done()
		flush(w, "second")
	})
	return finish
}

func TestSilentServerDoesNotCostARequestItsPlace(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		finish := r.serveHalves("/")
		events := r.open(http.MethodGet, "/", nil)
		wantText(t, events, "first")
		r.relay.snapshot()[0].client.Hold(stalledBudget)
		if r.age(); r.relay.evict(abandoned) {
			t.Error("it was evicted")
		}
		finish()
		wantText(t, events, "second")
	})
}

func TestPausedReadersAreEndedOnlyWhenTheyHoldMuch(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, r *inspected) {
		r.serveEndlessly("/")
		r.open(http.MethodGet, "/", nil)
		s := r.relay.snapshot()[0]
		eventually(t, "the download to stall", s.isStalled)
		if r.age(); r.relay.evict(abandoned) {
			t.Fatal("a lone paused reader was evicted")
		}
		s.client.Hold(stalledBudget)
		eventually(t, "its eviction", func() bool { r.age(); return r.relay.evict(abandoned) })
	})
}

func TestAbandonedUploadsGiveWay(t *testing.T) {
	r := newRig(t)
	client, _ := r.open(post + "Content-Length: 9\r\n\r\nhalf")
	r.relay.snapshot()[0].client.Hold(stalledBudget)
	eventually(t, "its eviction", func() bool { r.age(); return r.relay.evict(abandoned) })
	client.expectReset()
}

func TestIdleConnectionIsKeptWhileARequestWaitsInIt(t *testing.T) {
	r := newRig(t)
	client, server := r.open(get)
	server.deliver(ok, client)
	s := r.relay.snapshot()[0]
	eventually(t, "the response to leave", s.inflight.betweenRequests)
	r.relay.budget.shedding.Store(true) // reading pauses, and nothing else is done about it
	free := r.occupy(hardBudget)
	client.send(get)
	eventually(t, "the request to arrive", func() bool { return !s.client.isDrained() })
	if r.age(); r.relay.evict(abandoned) {
		t.Error("it was evicted")
	}
	free()
	server.expect(get)
}

// postInFrames starts a request on stream 1, and returns when its response has ended. Go's client
// would stop the upload then.
func (r *inspected) postInFrames(hasBody bool) *http2.Framer {
	const head = "\x83\x87\x84\x01\x09good.test" // POST https://good.test/ in HPACK
	client := tls.Client(r.connect(), &tls.Config{ServerName: "good.test", RootCAs: r.transport.TLSClientConfig.RootCAs, NextProtos: []string{"h2"}})
	_, err := io.WriteString(client, http2.ClientPreface)
	framer := http2.NewFramer(client, client)
	must(r.t, errors.Join(err, framer.WriteSettings(),
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(head), EndStream: !hasBody, EndHeaders: true})))
	for {
		frame, err := framer.ReadFrame()
		must(r.t, err)
		if frame.Header().StreamID == 1 && frame.Header().Flags.Has(http2.FlagDataEndStream) {
			return framer
		}
	}
}

func TestEvictedHTTP2ConnectionSaysWhatItHasServed(t *testing.T) {
	r := newInspected(t, routes["HTTP/2"])
	framer, s := r.postInFrames(false), r.relay.snapshot()[0]
	eventually(t, "the request to end", s.inflight.betweenRequests)
	s.retire()
	frame, err := framer.ReadFrame()
	if goAway, is := frame.(*http2.GoAwayFrame); !is || goAway.LastStreamID != 1 || goAway.ErrCode != http2.ErrCodeNo {
		t.Errorf("got %+v, %v", frame, err)
	}
}

func TestSiteWithFewConnectionsDoesNotQueue(t *testing.T) {
	r := newInspected(t, routes["HTTP/1.1"])
	r.serveHalves("/")
	free := r.occupy(softBudget)
	for range fewConnections {
		wantText(t, r.open(http.MethodGet, "/", nil), "first")
	}
	r.connect()
	eventually(t, "one more to queue", func() bool { return len(r.relay.budget.turn) > 0 })
	free()
}

func TestResponsesOfHTTP2WaitForRoom(t *testing.T) {
	r := newInspected(t, routes["HTTP/2"])
	finish := r.serveHalves("/")
	r.occupy(softBudget)
	for range freePasses {
		wantText(t, r.open(http.MethodGet, "/", nil), "first")
	}
	go func() {
		defer finish()
		eventually(t, "one more to queue", func() bool { return len(r.relay.budget.turn) > 0 })
	}()
	if got := r.fetch(http.MethodGet, "/", nil); got.body != "firstsecond" {
		t.Errorf("got %+v", got)
	}
}

func TestManyPausedDownloadsOfHTTP2LoseNothing(t *testing.T) {
	const size = 400_000
	r := newInspected(t, routes["HTTP/2"])
	r.web.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, lab.Pattern(size)) })
	r.transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10, StrictMaxConcurrentRequests: true}
	reading, read := context.WithCancel(t.Context())
	var done sync.WaitGroup
	defer done.Wait()
	defer read()
	for range 5 {
		transport := r.transport.Clone()
		transport.TLSClientConfig.NextProtos, transport.MaxConnsPerHost = nil, 1
		t.Cleanup(transport.CloseIdleConnections)
		for range 100 {
			done.Go(func() {
				response, err := (&http.Client{Transport: transport}).Get("https://good.test/")
				if err == nil {
					defer response.Body.Close()
					<-reading.Done()
					_, err = io.CopyN(io.Discard, response.Body, size)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
	}
	eventually(t, "some requests to queue", func() bool { return r.relay.streams.Load() == 500 && len(r.relay.budget.turn) > 0 })
}

func TestSpareServerConnectionsMakeRoom(t *testing.T) {
	r := newInspected(t, routes["HTTP/2 to HTTP/1.1"])
	finish := r.serveHalves("/events")
	events := r.open(http.MethodGet, "/events", nil)
	r.fetch(http.MethodGet, "/", nil)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	newcomer := &account{relay: r.relay}
	defer newcomer.settle()
	go func() {
		defer cancel()
		eventually(t, "the spare one to close", func() bool { return len(r.relay.snapshot()[0].servers()) == 1 })
	}()
	if err := r.relay.reserve(ctx, newcomer, softBudget, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("the wait ended in %v", err)
	}
	finish()
	wantText(t, events, "firstsecond")
}

func TestFailedDialLeavesOtherStreamsAlone(t *testing.T) {
	var isFull atomic.Bool
	r := newInspected(t, routes["HTTP/2 to HTTP/1.1"], func(r *rig) {
		edit := r.editOrigin
		r.editOrigin = func(o *Origin) {
			edit(o)
			dial := o.Dial
			o.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
				if isFull.Swap(true) {
					return nil, errUnreachable
				}
				return dial(ctx, to)
			}
		}
	})
	finish := r.serveHalves("/")
	events := r.open(http.MethodGet, "/", nil)
	if _, err := r.send(http.MethodDelete, "/", nil); err == nil { //nolint:bodyclose // it must fail
		t.Error("a second connection was made")
	}
	finish()
	wantText(t, events, "firstsecond")
}

func TestAcceptedUploadOutlastsItsResponse(t *testing.T) {
	r := newInspected(t, routes["HTTP/2 to HTTP/1.1"])
	received := make(chan string, 1)
	r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Content-Length", "2")
		flush(w, "ok")
		var body strings.Builder
		_, _ = io.Copy(&body, request.Body)
		received <- body.String()
	})
	framer := r.postInFrames(true)
	time.Sleep(4 * uploadGrace)
	must(t, framer.WriteData(1, true, []byte("late")))
	if got := <-received; got != "late" {
		t.Errorf("the server got %q", got)
	}
}
