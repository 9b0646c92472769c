package relay

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

const (
	get     = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n"
	getEvil = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: good.test\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
	ok      = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// rig is a relay between two listeners. A test plays both the client and the server. Every
// host passes but those that start with "evil" and those that the test has revoked.
type rig struct {
	t           *testing.T
	relay       *Relay
	front, back net.Listener

	// Options set these.
	proxy, audit bool
	check        policy.Check
	whileJudging func(ctx context.Context)
	route        any
	addresses    []netip.Addr
	editOrigin   func(*Origin)

	mu                 sync.Mutex
	judged, mismatched []Request
	revoked            []string
	dials              int
}

func asProxy(check policy.Check) func(*rig) {
	return func(r *rig) { r.proxy, r.check = true, check }
}

func auditing(r *rig) { r.audit = true }

func newRig(t *testing.T, options ...func(*rig)) *rig {
	before := goleak.IgnoreCurrent()
	r := &rig{t: t, relay: &Relay{}, front: listen(t), back: listen(t)}
	for _, option := range options {
		option(r)
	}
	origin := r.origin()
	if r.editOrigin != nil {
		r.editOrigin(&origin)
	}
	go serveAll(r.front, r.relay, origin)
	t.Cleanup(func() {
		r.front.Close()
		r.back.Close()
		r.relay.Close()
		goleak.VerifyNone(t, before)
		if spent := r.relay.budget.spent.Load(); spent != 0 {
			t.Errorf("%d bytes of the budget were not given back", spent)
		}
	})
	return r
}

func listen(t testing.TB) net.Listener {
	l, err := (&net.ListenConfig{KeepAlive: -1}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	return l
}

func serveAll(l net.Listener, relay *Relay, o Origin) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go relay.Serve(conn, o)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) origin() Origin {
	return Origin{
		Dest: r.back.Addr().(*net.TCPAddr).AddrPort(), Proxy: r.proxy, Route: r.route,
		Addresses: func(Request) []netip.Addr { return r.addresses },
		Stands:    r.decide,
		Dial: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			r.locked(func() { r.dials++ })
			return new(net.Dialer).DialContext(ctx, "tcp", to.String())
		},
		Judge: func(ctx context.Context, request Request) (d policy.Decision) {
			r.locked(func() { r.judged = append(r.judged, request) })
			if d = r.decide(request); r.whileJudging != nil {
				r.whileJudging(ctx)
			}
			return d
		},
		Mismatch: func(request Request) policy.Verdict {
			r.locked(func() { r.mismatched = append(r.mismatched, request) })
			if r.audit {
				return policy.Audit
			}
			return policy.Deny
		},
	}
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) decide(request Request) policy.Decision {
	r.mu.Lock()
	defer r.mu.Unlock()
	if strings.HasPrefix(request.Host, "evil") || slices.Contains(r.revoked, request.Host) {
		return policy.Decision{}
	}
	return policy.Decision{Verdict: policy.Allow, Check: r.check}
}

func (r *rig) revoke(host string) {
	r.locked(func() { r.revoked = append(r.revoked, host) })
	r.relay.Recheck()
}

func (r *rig) port() uint16 { return r.origin().Dest.Port() }

func (r *rig) wantJudged(want ...Request) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if diff := cmp.Diff(want, r.judged, cmpopts.EquateComparable(Request{})); diff != "" {
		r.t.Errorf("judged (-want +got):\n%s", diff)
	}
}

func (r *rig) wantCounts(dials, mismatches int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dials != dials || len(r.mismatched) != mismatches {
		r.t.Errorf("%d dials and mismatches %v, want %d and %d", r.dials, r.mismatched, dials, mismatches)
	}
}

// end is the client's or the server's end of a connection.
type end struct {
	*net.TCPConn
	t *testing.T
}

func (r *rig) end(conn net.Conn, err error) end {
	r.t.Helper()
	must(r.t, err)
	must(r.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	r.t.Cleanup(func() { conn.Close() })
	return end{conn.(*net.TCPConn), r.t}
}

func (r *rig) connect() end { return r.end(net.Dial("tcp", r.front.Addr().String())) }

func (r *rig) accept() end {
	r.t.Helper()
	must(r.t, r.back.(*net.TCPListener).SetDeadline(time.Now().Add(lab.Patience)))
	return r.end(r.back.Accept())
}

// open sends the first bytes of a connection, and sees that they arrive.
func (r *rig) open(first string) (client, server end) {
	r.t.Helper()
	client = r.connect()
	client.send(first)
	server = r.accept()
	server.expect(first)
	return client, server
}

// control shows that the server takes the same bytes when no relay is in the way.
func (r *rig) control(text string) {
	r.t.Helper()
	r.end(net.Dial("tcp", r.back.Addr().String())).deliver(text, r.accept())
}

func (e end) send(text string) {
	e.t.Helper()
	_, err := io.WriteString(e, text)
	must(e.t, err)
}

func (e end) expect(want string) {
	e.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(e, got); err != nil || string(got) != want {
		e.t.Fatalf("got %.300q (%v), want %.300q", got[:n], err, want)
	}
}

func (e end) deliver(text string, to end) {
	e.t.Helper()
	go func() { _, _ = io.WriteString(e, text) }()
	to.expect(text)
}

// expectEnd wants no more bytes, and then an orderly end (nil) or the given error.
func (e end) expectEnd(want error) {
	e.t.Helper()
	if rest, err := io.ReadAll(e); len(rest) > 0 || !errors.Is(err, want) {
		e.t.Fatalf("got %.300q and error %v, want nothing and error %v", rest, err, want)
	}
}

func (e end) expectReset() { e.t.Helper(); e.expectEnd(syscall.ECONNRESET) }

// expectReply wants the relay's own response, and then the end.
func (e end) expectReply(status int, words ...string) {
	e.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(e), nil)
	must(e.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(e.t, err)
	for _, word := range append(words, "egressd") {
		if response.StatusCode != status || !strings.Contains(string(body), word) {
			e.t.Fatalf("got %d %q, want %d with %q", response.StatusCode, body, status, word)
		}
	}
	e.expectEnd(nil)
}
