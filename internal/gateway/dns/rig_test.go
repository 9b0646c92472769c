package dns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	miekg "github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(leakChecked{m}) }

type leakChecked struct{ *testing.M }

func (m leakChecked) Run() int {
	before := goleak.IgnoreCurrent()
	status := m.M.Run()
	if err := goleak.Find(before); err != nil && status == 0 {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(lab.Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

// journal is a list that many goroutines add to.
type journal[T any] struct {
	mu    sync.Mutex
	items []T
}

func (j *journal[T]) add(item T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.items)
}

func (j *journal[T]) clear() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = nil
}

func (j *journal[T]) len() int { return len(j.all()) }

// testGuard resolves the names under .test, unless a test has ruled otherwise,
// and grants them every address that is not private.
type testGuard struct {
	rulings     sync.Map // Ruling by name
	judged      journal[Query]
	granted     journal[string] // "name address"
	beforeGrant atomic.Pointer[func() error]
}

func (g *testGuard) ruling(name string) Ruling {
	stored, _ := g.rulings.Load(name)
	ruling, ok := stored.(Ruling)
	if !ok && strings.HasSuffix(name, ".test") {
		ruling.Action = Resolve
	}
	return ruling
}

func (g *testGuard) rule(name string, action Action) { g.rulings.Store(name, Ruling{Action: action}) }

// hold holds name until the returned function is given the answer.
func (g *testGuard) hold(name string) func(Action) {
	wait := make(chan struct{})
	g.rulings.Store(name, Ruling{Action: Hold, Wait: wait})
	return func(action Action) {
		g.rule(name, action)
		close(wait)
	}
}

func (g *testGuard) Judge(q Query) Ruling {
	defer g.judged.add(q)
	return g.ruling(q.Name)
}

func (g *testGuard) Grant(q Query, addrs []netip.Addr, _ time.Duration) ([]netip.Addr, error) {
	if hook := g.beforeGrant.Load(); hook != nil {
		if err := (*hook)(); err != nil {
			return nil, err
		}
	}
	if action := g.ruling(q.Name).Action; action != Resolve && action != ResolveOnce {
		return nil, nil
	}
	kept := slices.DeleteFunc(addrs, netip.Addr.IsPrivate)
	for _, addr := range kept {
		g.granted.add(q.Name + " " + addr.String())
	}
	return kept, nil
}

func (g *testGuard) grants(grant string) int {
	return len(slices.DeleteFunc(g.granted.all(), func(other string) bool { return other != grant }))
}

var errMapFull = errors.New("the map is full")

var lastAddress atomic.Uint32

// newAddress returns a loopback address whose port 53 is free.
func newAddress() string {
	n := lastAddress.Add(1)
	return fmt.Sprintf("127.53.%d.%d", n/250, 1+n%250)
}

func listen(address string) (*net.UDPConn, net.Listener) {
	at := netip.AddrPortFrom(netip.MustParseAddr(address), 53)
	return must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))), must(net.Listen("tcp", at.String()))
}

// upstream is a real name server on port 53 of its own address.
type upstream struct {
	address  string
	handlers sync.Map // miekg.HandlerFunc by name; "*" stands for the rest
	queries  journal[*miekg.Msg]
	sources  journal[net.Addr]
}

func newUpstream(t testing.TB, address string) *upstream {
	u := &upstream{address: address}
	datagrams, listener := listen(address)
	for _, s := range []*miekg.Server{{PacketConn: datagrams}, {Listener: listener}} {
		started := make(chan struct{})
		s.Handler, s.NotifyStartedFunc = u, func() { close(started) }
		go func() { _ = s.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = s.Shutdown() })
	}
	return u
}

func (u *upstream) ServeDNS(w miekg.ResponseWriter, query *miekg.Msg) {
	u.sources.add(w.RemoteAddr())
	u.queries.add(query)
	for _, name := range []string{fold(query.Question[0].Name), "*"} {
		stored, _ := u.handlers.Load(name)
		if handler, ok := stored.(miekg.HandlerFunc); ok {
			handler(w, query)
			return
		}
	}
	failing(miekg.RcodeNameError)(w, query)
}

func (u *upstream) handle(name string, h miekg.HandlerFunc) { u.handlers.Store(name, h) }

// set answers every query for name with these records, whatever its type.
func (u *upstream) set(name string, records ...string) { u.handle(name, answering(records...)) }

// asked returns the names of the queries so far.
func (u *upstream) asked() (names []string) {
	for _, query := range u.queries.all() {
		names = append(names, query.Question[0].Name)
	}
	return names
}

// replyTo reads zone file lines, in which @ is the name asked.
func replyTo(query *miekg.Msg, records ...string) *miekg.Msg {
	m := new(miekg.Msg).SetReply(query)
	for _, line := range records {
		m.Answer = append(m.Answer, must(miekg.NewRR(strings.Replace(line, "@", query.Question[0].Name, 1))))
	}
	return m
}

func answering(records ...string) miekg.HandlerFunc {
	return func(w miekg.ResponseWriter, query *miekg.Msg) {
		m := replyTo(query, records...)
		if m.Compress = true; w.RemoteAddr().Network() == "udp" {
			m.Truncate(maxDatagram)
		}
		_ = w.WriteMsg(m)
	}
}

func failing(rcode int) miekg.HandlerFunc {
	return func(w miekg.ResponseWriter, query *miekg.Msg) { _ = w.WriteMsg(new(miekg.Msg).SetRcode(query, rcode)) }
}

func silent(miekg.ResponseWriter, *miekg.Msg) {}

// gated answers once the returned function has been called.
func gated(t testing.TB, records ...string) (miekg.HandlerFunc, func()) {
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	t.Cleanup(open)
	return func(w miekg.ResponseWriter, query *miekg.Msg) {
		<-gate
		answering(records...)(w, query)
	}, open
}

// rig is a filter on port 53 of its own address, with a guard and an upstream.
type rig struct {
	t        testing.TB
	filter   *Filter
	guard    *testGuard
	site     Site
	upstream *upstream
	address  string
	skipped  atomic.Int64
}

// newRig makes every wait so long that it never ends by itself. A test of one
// shortens it in a tweak.
func newRig(t testing.TB, tweaks ...func(*rig)) *rig {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	r := &rig{t: t, guard: new(testGuard), upstream: newUpstream(t, newAddress()), address: newAddress()}
	r.filter = New(r.guard, Options{Etc: t.TempDir()})
	r.site.Guard = r.guard
	r.filter.timing = timing{
		now:    func() time.Duration { return boottime.Now() + time.Duration(r.skipped.Load()) },
		lookup: time.Hour, hold: time.Hour, stagger: time.Hour, idle: time.Hour, tick: 5 * time.Millisecond,
	}
	r.useServers(r.upstream.address)
	for _, tweak := range tweaks {
		tweak(r)
	}
	datagrams, listener := listen(r.address)
	go r.filter.ServeUDP(datagrams, &r.site)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.filter.ServeTCP(conn, &r.site)
		}
	}()
	t.Cleanup(func() {
		check(t, errors.Join(datagrams.Close(), listener.Close()))
		r.filter.Close()
	})
	return r
}

// skip moves the boot clock on, as a suspend does, and no timer.
func (r *rig) skip(d time.Duration) { r.skipped.Add(int64(d)) }

func (r *rig) path(name string) string { return filepath.Join(r.filter.options.Etc, name) }

func (r *rig) write(name, text string) {
	check(r.t, os.WriteFile(r.path("new"), []byte(text), 0o600))
	check(r.t, os.Rename(r.path("new"), r.path(name)))
	r.skip(checkEvery)
}

func (r *rig) useServers(addresses ...string) {
	r.write("resolv.conf", "nameserver "+strings.Join(addresses, "\nnameserver ")+"\n")
}

// client is one socket to a server.
type client struct {
	t testing.TB
	*miekg.Conn
}

func dial(t testing.TB, network, address string) client {
	conn := must(miekg.Dial(network, net.JoinHostPort(address, "53")))
	conn.UDPSize = miekg.MaxMsgSize
	check(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return client{t, conn}
}

func (r *rig) dial(network string) client { return dial(r.t, network, r.address) }

func question(name string, qtype uint16) *miekg.Msg {
	return new(miekg.Msg).SetQuestion(miekg.Fqdn(name), qtype)
}

func (c client) send(names ...string) client {
	c.t.Helper()
	for _, name := range names {
		check(c.t, c.WriteMsg(question(name, miekg.TypeA)))
	}
	return c
}

func (c client) receive() *miekg.Msg {
	c.t.Helper()
	m, err := c.ReadMsg()
	check(c.t, err)
	return m
}

func (c client) exchange(query *miekg.Msg) *miekg.Msg {
	c.t.Helper()
	check(c.t, c.WriteMsg(query))
	m := c.receive()
	equal(c.t, "id", m.Id, query.Id)
	equal(c.t, "question", m.Question, query.Question)
	return m
}

// expect reads a reply, and compares its summary.
func (c client) expect(want string) {
	c.t.Helper()
	equal(c.t, "reply", summary(c.receive()), want)
}

// summary is a reply's code, then the data of its answers.
func summary(m *miekg.Msg) string {
	words := []string{miekg.RcodeToString[m.Rcode]}
	if m.Truncated {
		words = append(words, "TC")
	}
	for _, record := range m.Answer {
		words = append(words, dataOf(record))
	}
	return strings.Join(words, " ")
}

func dataOf(record miekg.RR) string {
	return strings.TrimPrefix(record.String(), record.Header().String())
}

func (r *rig) expectType(name string, qtype uint16, want string) *miekg.Msg {
	r.t.Helper()
	m := r.dial("udp").exchange(question(name, qtype))
	equal(r.t, "reply for "+name, summary(m), want)
	return m
}

func (r *rig) expect(name, want string) *miekg.Msg {
	r.t.Helper()
	return r.expectType(name, miekg.TypeA, want)
}

func (r *rig) awaitJudged(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " rulings"), func() bool { return r.guard.judged.len() >= n })
}

func (r *rig) awaitAsked(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " upstream queries"), func() bool { return r.upstream.queries.len() >= n })
}

func (r *rig) awaitGrants(grant string, n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " grants of ", grant), func() bool { return r.guard.grants(grant) >= n })
}

func numbered(format string, n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf(format, i+1))
	}
	return lines
}
