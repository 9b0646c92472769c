package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httputil"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

const endless = "HTTP/1.1 200 OK\r\n\r\nstart"

func TestHalfCloseStillGetsItsResponse(t *testing.T) {
	client, server := newRig(t).open(get)
	must(t, client.CloseWrite())
	server.expectEnd(nil)
	server.deliver(ok, client)
	server.Close()
	client.expectEnd(nil)
}

func TestServerClosesAnIdleConnection(t *testing.T) {
	const timeout = "HTTP/1.1 408 Request Timeout\r\n\r\n"
	client, server := newRig(t).open(get)
	server.deliver(ok, client)
	server.deliver(timeout, client)
	server.Close()
	client.expectEnd(nil)
}

func TestResetsArePassedOn(t *testing.T) {
	r := newRig(t)
	client, server := r.open(get)
	server.deliver(endless, client)
	resetSocket(server)
	client.expectReset()

	client, server = r.open(get)
	resetSocket(client)
	server.expectReset()
}

func TestResponseOutlivesARejectedUpload(t *testing.T) {
	const tooLarge = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
	client, server := newRig(t).open(post + "Content-Length: 999999999\r\n\r\n")
	server.send(tooLarge)
	resetSocket(server)
	client.send(strings.Repeat("x", 1<<20))
	client.expect(tooLarge)
	client.expectEnd(nil)
}

func TestUnreachableServer(t *testing.T) {
	r := newRig(t)
	r.back.Close()
	client := r.connect()
	client.send(get)
	client.expectReset()
	client = r.connect()
	client.send(goHello("good.test"))
	client.expectReset()
}

func TestRecheckResetsOnlyWhatWasRevoked(t *testing.T) {
	const fetch = "GET http://%s/ HTTP/1.1\r\n\r\n"
	r := newRig(t, asProxy(policy.Check{}))
	download, downloadServer := r.open(fmt.Sprintf(fetch, "good.test"))
	downloadServer.deliver(endless, download)
	tunnel, tunnelServer := r.tunnel()
	pipeline, pipelineServer := r.open(fmt.Sprintf(fetch+fetch, "good.test", "other.test"))
	movedOn, movedOnServer := r.open(fmt.Sprintf(fetch, "good.test"))
	movedOnServer.deliver(ok, movedOn)
	movedOn.deliver(fmt.Sprintf(fetch, "other.test"), movedOnServer)
	movedOnServer.deliver(endless, movedOn)

	r.revoke("good.test")
	for _, e := range []end{download, downloadServer, tunnel, tunnelServer, pipeline, pipelineServer} {
		e.expectReset()
	}
	movedOnServer.deliver("more", movedOn)
}

func TestRecheckEndsWhatOnlyAuditLetPass(t *testing.T) {
	r := newRig(t, asProxy(tlsOnly), auditing)
	client, server := r.tunnel()
	client.deliver(goHello("other.test"), server)
	r.revoke("")
	client.expectReset()
}

func TestRecheckDuringAVerdictIsNotMissed(t *testing.T) {
	for _, opening := range []string{get, goHello("good.test")} {
		r := newRig(t, func(r *rig) { r.whileJudging = func(context.Context) { r.revoke("good.test") } })
		client := r.connect()
		client.send(opening)
		client.expectReset()
		r.wantCounts(0, 0)
	}
}

func TestCloseEndsAQuestion(t *testing.T) {
	asked := make(chan struct{})
	r := newRig(t, func(r *rig) {
		r.whileJudging = func(ctx context.Context) { close(asked); <-ctx.Done() }
	})
	client := r.connect()
	client.send(get)
	<-asked
	r.relay.Close()
	client.expectReset()
}

func TestUnfinishedOpeningTimesOut(t *testing.T) {
	r := newRig(t, func(r *rig) { r.relay.openingTimeout = 200 * time.Millisecond })
	silent, halfHead, halfHello := r.connect(), r.connect(), r.connect()
	_, _ = halfHead.Write([]byte(post))
	_, _ = halfHello.Write([]byte(goHello("good.test")[:99]))
	for _, client := range []end{silent, halfHead, halfHello} {
		if rest, err := io.ReadAll(client); len(rest) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %q, %v", rest, err)
		}
	}
	r.wantCounts(0, 0)
}

func memoryInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapInuse + stats.StackInuse)
}

func (r *rig) awaitAdmission(client end) {
	r.t.Helper()
	isItsSession := func(s *session) bool { return s.client.conn.RemoteAddr().String() == client.LocalAddr().String() }
	eventually(r.t, "a connection's admission", func() bool { return slices.ContainsFunc(r.relay.snapshot(), isItsSession) })
}

func TestFloodLeavesRoomForRealWork(t *testing.T) {
	for name, opening := range map[string]string{
		"idle": "", "half a head": post, "half a large head": post + strings.Repeat("a", 60<<10),
		"half a hello": "\x16\x03\x01\x3f\x00" + strings.Repeat("a", 15<<10),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			download, downloadServer := r.open(get)
			downloadServer.deliver(endless, download)
			before := memoryInUse()
			for i := range 2 * maxConnections {
				flooder := r.connect()
				if i%(maxConnections/4) == 0 { // or the flood could reach the relay after the client below
					r.awaitAdmission(flooder)
				}
				_, _ = flooder.Write([]byte(opening)) // it may have been evicted already
			}
			client := r.connect() // on a busy machine, its request comes only after room has been made
			r.awaitAdmission(client)
			eventually(t, "the shortage to end", func() bool { return !r.relay.budget.shedding.Load() })
			client.send(get)
			server := r.accept()
			server.expect(get)
			server.deliver(ok, client)
			downloadServer.deliver("more", download)
			grown := memoryInUse() - before
			if t.Logf("grew by %d KiB", grown>>10); grown > 40<<20 || len(r.relay.snapshot()) > maxConnections {
				t.Errorf("%d connections hold %d MiB", len(r.relay.snapshot()), grown>>20)
			}
		})
	}
}

func TestStalledRequestsLeaveRoomForRealWork(t *testing.T) {
	r := newRig(t)
	waiting, waitingServer := r.open(get)
	oldest, _ := r.open(post + "Content-Length: 9\r\n\r\nhalf")
	for range maxConnections {
		r.open(post + "Content-Length: 9\r\n\r\nhalf")
	}
	oldest.expectReset()
	waitingServer.deliver(ok, waiting)
	client, server := r.open(get)
	server.deliver(ok, client)
}

func TestLargeBodiesArriveIntact(t *testing.T) {
	const size = 32 << 20
	want, err := lab.Digest(lab.Pattern(size))
	must(t, err)
	verify := func(body io.Reader) {
		t.Helper()
		if got, err := lab.Digest(body); got != want {
			t.Fatalf("the body differs (%v)", err)
		}
	}
	client, server := newRig(t).open(post + fmt.Sprintf("Content-Length: %d\r\n\r\n", size))
	go func() { _, _ = io.Copy(client, io.MultiReader(lab.Pattern(size), strings.NewReader(getEvil))) }()
	verify(io.LimitReader(server, size))

	server.deliver("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", client)
	go func() {
		_, _ = io.CopyBuffer(httputil.NewChunkedWriter(server), lab.Pattern(size), make([]byte, 100_000))
	}()
	verify(io.LimitReader(httputil.NewChunkedReader(client), size))
	server.send("0\r\n\r\n")
	server.expectEnd(nil) // the request that followed the upload was not spliced along with it
}
