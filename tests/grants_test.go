package tests

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// nthAddress counts through a range of the world that Site does not use.
func nthAddress(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)})
}

// rotate gives name a new IPv4 address on every query, with TTL 0.
func rotate(l *lab.Lab, name string) {
	var queries atomic.Uint32
	l.World.DNS.Handle(name, func(q dns.Question, reply *dns.Msg) {
		if q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{lab.AddressRecord(q.Name, 0, nthAddress(queries.Add(1)))}
		}
	})
}

func TestEveryAddressOfARotatingNameConnectsAtOnce(t *testing.T) {
	l := lab.New(t)
	rotate(l, "rotating.test")
	guard := l.Attach(allow("rotating.test"))
	given := map[netip.Addr]bool{}
	greet := func(addr netip.Addr) {
		must(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(addr, 443)), "rotating.test"))
	}
	for range 50 {
		addr := resolve(t, guard.Cgroup, "rotating.test")
		greet(addr)
		given[addr] = true
	}
	if len(given) < 50 {
		t.Errorf("answers with TTL 0 were cached: %d different addresses in 50", len(given))
	}
	for addr := range given {
		greet(addr)
	}
}

func TestAStreamOutlastsItsTTLAndThousandsOfOtherAddresses(t *testing.T) {
	l := lab.New(t)
	rotate(l, "rotating.test")
	guard := l.Attach(allow("rotating.test"))
	stream := startStream(guard.Cgroup, "https://rotating.test")
	conn := connect(t, guard.Cgroup, "udp", lab.At(lab.Resolver, 53))
	var last *dns.Msg
	for range 5000 {
		last = exchange(t, conn, question("rotating.test", dns.TypeA))
	}
	wantFlowing(t, l, stream)
	if len(addresses(last)) != 1 {
		t.Fatalf("the name stopped resolving:\n%v", last)
	}
	must(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(addresses(last)[0], 443)), "rotating.test"))
	guard.Reload(allow("rotating.test", "another.test")).OK()
	wantFlowing(t, l, stream)
}

func TestAClientMayUseAnAddressAfterItsTTL(t *testing.T) {
	l := lab.New(t)
	rotate(l, "short.wild.test")
	guard := l.Attach(allow("*.wild.test"))
	addr := resolve(t, guard.Cgroup, "short.wild.test")
	time.Sleep(3 * time.Second) // The TTL is what this test waits out.
	must(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(addr, 443)), "short.wild.test"))
}

func TestExactNamesAreResolvedAheadAndWildcardsOnDemand(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "exact.test", "www.wild.test")
	guard := l.Attach(allow("exact.test:7", "*.wild.test:7"))
	for _, addr := range []netip.Addr{sites[0].V4, sites[0].V6} {
		l.Eventually("a grant with no query", func() bool { return visit(guard.Cgroup, "tcp", lab.At(addr, echoPort)) == nil })
	}
	wantRefused(t, l, guard.Cgroup, "tcp", sites[1].V4, echoPort)
	resolve(t, guard.Cgroup, sites[1].Name)
	wantReached(t, guard.Cgroup, "tcp", lab.At(sites[1].V4, echoPort))
}

func TestANameOpensOnlyItsOwnPorts(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	l.World.EchoUDP(site.V4, 443)
	guard := l.Attach(allow(site.Name))
	events := guard.Tail()
	curl(guard.Cgroup, "-4", "https://listed.test/", "http://listed.test/").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
	events.Await(lab.Event{Reason: "port", Addr: site.V4.String(), Port: echoPort})

	// QUIC would hide its name, so it must fail and fall back to TCP.
	if err := visit(guard.Cgroup, "udp", lab.At(site.V4, 443)); err == nil {
		t.Fatal("UDP reached a granted name")
	}
	for _, hit := range l.World.Hits() {
		if hit.Kind == "udp" {
			t.Fatalf("a datagram arrived: %v", hit)
		}
	}
	wantReached(t, l.Outside, "udp", lab.At(site.V4, 443))
	events.Await(lab.Event{Verdict: "deny", Proto: "udp", Addr: site.V4.String(), Port: 443})
}

func TestADeadNameDelaysNothingAndRecovers(t *testing.T) {
	for name, fail := range map[string]func(*dns.Msg, <-chan struct{}){
		"servfail": func(reply *dns.Msg, _ <-chan struct{}) { reply.Rcode = dns.RcodeServerFailure },
		"nxdomain": func(reply *dns.Msg, _ <-chan struct{}) { reply.Rcode = dns.RcodeNameError },
		"silence":  func(reply *dns.Msg, mended <-chan struct{}) { <-mended; reply.Rcode = dns.RcodeServerFailure },
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			sites := echoSites(l, "dead.test", "live.test", "unlisted.test")
			mended := make(chan struct{})
			l.World.DNS.Handle("dead.test", func(_ dns.Question, reply *dns.Msg) { fail(reply, mended) })
			guard := l.Attach(allow("dead.test:7", "live.test:7"))
			l.Eventually("the lookup ahead", func() bool { return l.World.DNS.Asked("dead.test") })
			guard.Control("status").OK()
			wantReached(t, guard.Cgroup, "tcp", "live.test:7")
			wantRefused(t, l, guard.Cgroup, "tcp", sites[2].V4, echoPort)

			l.World.DNS.Handle("dead.test", nil)
			close(mended)
			l.Eventually("the name to recover", func() bool { return visit(guard.Cgroup, "tcp", "dead.test:7") == nil })
		})
	}
}

func TestCNAMEHopsResolveAndGrantNothingElse(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "edge.cdn.test", "planted.test")
	edge, planted := sites[0], sites[1]
	l.World.DNS.Add("www.listed.test. 60 CNAME hop.cdn.test.", "hop.cdn.test. 60 CNAME edge.cdn.test.")
	l.World.DNS.Handle("poisoned.listed.test", func(q dns.Question, reply *dns.Msg) {
		stray := lab.AddressRecord(planted.Name, 60, planted.V4)
		reply.Answer = []dns.RR{lab.AddressRecord(q.Name, 60, edge.V4), stray}
		reply.Extra = []dns.RR{lab.AddressRecord(q.Name, 60, planted.V4)}
	})
	guard := l.Attach(allow("*.listed.test", "*.listed.test:7"))

	wantNXDOMAIN(t, ask(t, guard.Cgroup, question("hop.cdn.test", dns.TypeA)))
	curl(guard.Cgroup, "https://www.listed.test/").OK()
	for _, hop := range []string{"hop.cdn.test", "edge.cdn.test"} {
		if got := resolve(t, guard.Cgroup, hop); got != edge.V4 {
			t.Errorf("%s is %v, want %v", hop, got, edge.V4)
		}
		for _, url := range []string{"https://" + hop, "http://" + hop} {
			curl(guard.Cgroup, url).Fails()
		}
		wantUnseen(t, l, hop)
		curl(l.Outside, "https://"+hop, "http://"+hop).OK()
	}

	resolve(t, guard.Cgroup, "poisoned.listed.test")
	wantRefused(t, l, guard.Cgroup, "tcp", planted.V4, echoPort)
	wantNXDOMAIN(t, ask(t, guard.Cgroup, question(planted.Name, dns.TypeA)))
}

func TestATruncatedAnswerIsFetchedAndGrantedWhole(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	var all []netip.Addr
	for n := range uint32(300) { // More than any UDP reply holds.
		all = append(all, nthAddress(n+1))
	}
	l.World.DNS.Set("many.big.test", all...)
	guard := l.Attach(allow("*.big.test:7"))

	if reply := ask(t, guard.Cgroup, question("many.big.test", dns.TypeA)); !reply.Truncated {
		t.Fatalf("want a truncated reply, got\n%v", reply)
	}
	guard.Run("dig", "+short", "many.big.test").OK().Says(fmt.Sprintln(all[0]), fmt.Sprintln(all[299]))
	for _, addr := range all {
		wantReached(t, guard.Cgroup, "tcp", lab.At(addr, echoPort))
	}
}

func TestNamesInTheHostsFile(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	hosts := fmt.Sprintf("127.0.0.1 localhost\n%v pinned.test\n%v unlisted.test\n", nthAddress(1), nthAddress(2))
	l.Write("/etc/hosts", hosts)
	guard := l.Attach(allow("pinned.test", "*.later.test", "pinned.test:7"))
	curl(guard.Cgroup, "https://pinned.test/").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", nthAddress(2), echoPort)

	l.Write("/etc/hosts", fmt.Sprintf("%s%v www.later.test\n", hosts, nthAddress(3)))
	l.Eventually("the new entry", func() bool { return curl(guard.Cgroup, "https://www.later.test/").Status == 0 })
}
