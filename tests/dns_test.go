package tests

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func TestEveryQueryToAnyServerIsFiltered(t *testing.T) {
	l := lab.New(t)
	listed := l.World.Site("listed.test")
	stranger := l.World.Site("secret.test")
	guard := l.Attach(allow(listed.Name))
	events := guard.Tail()
	wire := l.World.Capture()
	others := []netip.Addr{stranger.V4, stranger.V6, lab.Private4, lab.LinkLocal4, lab.LinkLocal6}

	for _, server := range append(others, lab.Resolver) {
		for _, transport := range []string{"+notcp", "+tcp"} {
			guard.Run("dig", transport, "@"+server.String(), listed.Name).OK().Says(listed.V4.String())
			guard.Run("dig", transport, "@"+server.String(), "secret.test").OK().Says("NXDOMAIN", "Blocked")
		}
	}
	events.Await(lab.Event{Verdict: "deny", Reason: "unlisted", Proto: "dns", Host: "secret.test", Port: 53})
	wantUnasked(t, l, "secret")
	if wire.Reached(others...) {
		t.Fatal("a packet reached a server of the agent's choosing")
	}
	l.Outside.Run("dig", "@"+stranger.V4.String(), "secret.test").OK().Says("NOERROR")
}

func TestQueriesOnOneTCPConnectionAreJudgedApart(t *testing.T) {
	l := lab.New(t)
	l.World.Site("www.listed.test")
	l.World.Site("secret.test")
	guard := l.Attach(allow("*.listed.test"))
	both := func(c *lab.Cgroup) (first, second *dns.Msg) {
		conn := connect(t, c, "tcp", lab.At(lab.Resolver, 53))
		if got := conn.RemoteAddr().String(); got != lab.At(lab.Resolver, 53) {
			t.Errorf("the client's peer is %s", got)
		}
		return exchange(t, conn, question("www.listed.test", dns.TypeA)), exchange(t, conn, question("secret.test", dns.TypeA))
	}

	first, second := both(guard.Cgroup)
	if len(addresses(first)) != 1 || !l.World.DNS.Asked("www.listed.test") {
		t.Errorf("the listed name got\n%v", first)
	}
	wantNXDOMAIN(t, second)
	wantUnasked(t, l, "secret")
	if _, control := both(l.Outside); len(addresses(control)) != 1 {
		t.Errorf("the control got\n%v", control)
	}
}

func TestNamesMatchInAnySpelling(t *testing.T) {
	l := lab.New(t)
	l.World.Site("a.test", "xn--bcher-kva.test")
	guard := l.Attach(allow("A.Test.", "bücher.test"))
	for _, name := range []string{"a.tEsT.", "A.TEST.", "xn--BCHER-kva.test."} {
		reply := ask(t, guard.Cgroup, question(name, dns.TypeA))
		if len(reply.Answer) != 1 || reply.Question[0].Name != name || reply.Answer[0].Header().Name != name {
			t.Errorf("want an answer spelled %s, got\n%v", name, reply)
		}
	}
	curl(guard.Cgroup, "https://bücher.test/", "https://A.tEsT./", "http://A.tEsT./").OK()
}

func TestWildcards(t *testing.T) {
	l := lab.New(t)
	l.World.Site("*.test")
	guard := l.Attach(allow("*.star.test", "+.plus.test", "build*.ci.test") + list("deny", "*.secret.star.test"))
	for _, name := range []string{"star.test", "a.b.star.test", "a.plus.test", "build42.ci.test"} {
		curl(guard.Cgroup, "https://"+name).OK()
	}
	for _, name := range []string{"plus.test", "notstar.test", "star.test.evil.test", "build1.x.ci.test", "a.secret.star.test"} {
		wantNXDOMAIN(t, ask(t, guard.Cgroup, question(name, dns.TypeA)))
		for _, query := range l.World.DNS.Queries() {
			if query.Name == name {
				t.Errorf("%s left the machine", name)
			}
		}
		resolve(t, l.Outside, name)
	}
}

func TestAnswersAreCached(t *testing.T) {
	l := lab.New(t)
	l.World.Site("www.listed.test")
	guard := l.Attach(allow("*.listed.test"))
	for range 20 {
		resolve(t, guard.Cgroup, "www.listed.test")
	}
	asked := 0
	for _, query := range l.World.DNS.Queries() {
		if query.Name == "www.listed.test" && query.Type == dns.TypeA {
			asked++
		}
	}
	if asked != 1 {
		t.Errorf("20 lookups made %d queries, want 1", asked)
	}
}

func TestAResolverInsideTheFloorOrThePrivateTier(t *testing.T) {
	for _, resolver := range []netip.Addr{lab.LinkLocal4, lab.Private4, lab.Private6} {
		t.Run(resolver.String(), func(t *testing.T) {
			l := lab.New(t)
			l.World.EchoTCP(echoPort)
			l.World.Site("www.listed.test")
			l.Write("/etc/resolv.conf", "nameserver "+resolver.String()+"\n")
			guard := l.Attach(allow("*.listed.test"))
			curl(guard.Cgroup, "https://www.listed.test/").OK()
			wantRefused(t, l, guard.Cgroup, "tcp", resolver, echoPort)
		})
	}
}

func TestAResolverOnAnOpenLoopbackNeverHearsUnlistedNames(t *testing.T) {
	l := lab.New(t)
	l.World.Site("www.listed.test", "secret.test")
	l.World.DNS.Serve(l.Outside.Listen("tcp", "127.0.0.53:53"), l.Outside.ListenPacket("udp", "127.0.0.53:53"))
	l.Write("/etc/resolv.conf", "nameserver 127.0.0.53\n")
	guard := l.Attach(allow("*.listed.test") + list("exempt", "127.0.0.0/8") + "strict = false")

	curl(guard.Cgroup, "https://www.listed.test/").OK()
	for _, transport := range []string{"+notcp", "+tcp"} {
		guard.Run("dig", transport, "@127.0.0.53", "secret.test").OK().Says("NXDOMAIN")
	}
	wantUnasked(t, l, "secret")
	l.Outside.Run("dig", "@127.0.0.53", "secret.test").OK().Says("NOERROR")
}

func TestTheDaemonFollowsResolvConf(t *testing.T) {
	l := lab.New(t)
	l.World.Site("*.listed.test")
	guard := l.Attach(allow("*.listed.test"))
	resolve(t, guard.Cgroup, "before.listed.test")
	wire := l.World.Capture()
	l.Write("/etc/resolv.conf", "nameserver "+lab.Private4.String()+"\n")
	l.Eventually("a query to the new resolver", func() bool {
		name := fmt.Sprintf("n%d.listed.test", len(l.World.DNS.Queries()))
		resolve(t, guard.Cgroup, name)
		return wire.Reached(lab.Private4)
	})
}

func TestOneSocketMayAskSeveralServers(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	conn := l.Attach(allow("listed.test")).ListenPacket("udp", ":0")
	must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	for _, server := range []netip.Addr{lab.Resolver, lab.Private4, lab.Private6} {
		_, err := conn.WriteTo(packed(t, question("listed.test", dns.TypeA)), net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, 53)))
		must(t, err)
		_, from, err := conn.ReadFrom(make([]byte, dns.MinMsgSize))
		must(t, err)
		if from.String() != lab.At(server, 53) {
			t.Errorf("the reply from %v seems to come from %v", server, from)
		}
	}
}

// Agents' own sandboxes make such a namespace for each command.
func TestAnIsolatedNetworkNamespaceStaysIsolated(t *testing.T) {
	l := lab.New(t)
	l.World.Site("www.listed.test")
	guard := l.Attach(allow("*.listed.test"))
	guard.Run("unshare", "--net", "sh", "-c", "ip link set lo up; dig +tries=3 +time=1 @127.0.0.1 www.listed.test").Fails()
	wantUnasked(t, l, "www.listed.test")
	guard.Run("dig", "@127.0.0.1", "www.listed.test").OK().Says("NOERROR")
}
