package tests

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// echoSites returns sites that echo TCP and UDP on echoPort.
func echoSites(l *lab.Lab, names ...string) (sites []lab.Site) {
	l.World.EchoTCP(echoPort)
	for _, name := range names {
		site := l.World.Site(name)
		l.World.EchoUDP(site.V4, echoPort)
		l.World.EchoUDP(site.V6, echoPort)
		sites = append(sites, site)
	}
	return sites
}

// echoPair returns two such sites, named listed.test and unlisted.test.
func echoPair(l *lab.Lab) (listed, unlisted lab.Site) {
	sites := echoSites(l, "listed.test", "unlisted.test")
	return sites[0], sites[1]
}

func sockaddr(addr netip.Addr, port int) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: port}
}

// socket makes a blocking socket in the cgroup, of the family that addr needs.
func socket(t *testing.T, c *lab.Cgroup, addr netip.Addr, kind, protocol int) int {
	t.Helper()
	family := unix.AF_INET6
	if addr.Is4() {
		family = unix.AF_INET
	}
	fd, err := c.Socket(family, kind, protocol)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func TestAddressRules(t *testing.T) {
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	guard := l.Attach(allow(listed.V4, listed.V6))
	events := guard.Tail()
	for _, network := range []string{"tcp", "udp"} {
		for _, addr := range []netip.Addr{listed.V4, listed.V6} {
			wantReached(t, guard.Cgroup, network, lab.At(addr, echoPort))
		}
		for _, addr := range []netip.Addr{unlisted.V4, unlisted.V6} {
			wantRefused(t, l, guard.Cgroup, network, addr, echoPort)
			events.Await(lab.Event{Verdict: "deny", Reason: "unlisted", Proto: network, Addr: addr.String(), Port: echoPort})
		}
	}
	// An address rule has no name to check.
	curl(guard.Cgroup, "https://"+listed.V4.String()+"/").OK()
}

func TestPortsAndProtocolsOfRules(t *testing.T) {
	l := lab.New(t)
	ranged, datagrams := echoPair(l)
	for _, port := range []int{7999, 8000, 8100, 8101} {
		l.World.EchoTCP(port)
	}
	guard := l.Attach(allow(ranged.V4.String()+"/32:8000-8100", "udp://"+lab.At(datagrams.V6, echoPort)))
	events := guard.Tail()

	wantReached(t, guard.Cgroup, "tcp", lab.At(ranged.V4, 8000))
	wantReached(t, guard.Cgroup, "tcp", lab.At(ranged.V4, 8100))
	wantRefused(t, l, guard.Cgroup, "tcp", ranged.V4, 7999)
	wantRefused(t, l, guard.Cgroup, "tcp", ranged.V4, 8101)
	events.Await(lab.Event{Reason: "port", Addr: ranged.V4.String(), Port: 8101})

	wantReached(t, guard.Cgroup, "udp", lab.At(datagrams.V6, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", datagrams.V6, echoPort)
}

func TestDenyBeatsAllow(t *testing.T) {
	l := lab.New(t)
	listed, denied := echoPair(l)
	guard := l.Attach(allow("198.18.0.0/15", "unlisted.test:7") + list("deny", denied.V4))
	events := guard.Tail()
	wantReached(t, guard.Cgroup, "tcp", lab.At(listed.V4, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", denied.V4, echoPort)
	events.Await(lab.Event{Reason: "deny", Proto: "tcp", Addr: denied.V4.String(), Rule: denied.V4.String()})
}

func TestMappedAddressesAreTheirIPv4Addresses(t *testing.T) {
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	named := l.World.Site("named.test")
	guard := l.Attach(allow(listed.V4, "named.test:7"))
	resolve(t, guard.Cgroup, named.Name)
	wire := l.World.Capture()
	attempt := func(c *lab.Cgroup, kind int, addr netip.Addr) error {
		mapped := netip.AddrFrom16(addr.As16())
		if kind == unix.SOCK_DGRAM {
			return unix.Sendto(socket(t, c, mapped, kind, 0), []byte("ping"), 0, sockaddr(mapped, echoPort))
		}
		return unix.Connect(socket(t, c, mapped, kind, 0), sockaddr(mapped, echoPort))
	}

	must(t, attempt(guard.Cgroup, unix.SOCK_STREAM, named.V4))
	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		must(t, attempt(guard.Cgroup, kind, listed.V4))
		wantErrno(t, attempt(guard.Cgroup, kind, unlisted.V4), syscall.EPERM)
	}
	if wire.Reached(unlisted.V4) {
		t.Fatal("a packet got out")
	}
	must(t, attempt(l.Outside, unix.SOCK_STREAM, unlisted.V4))
}

func TestUnconnectedUDPIsJudgedOnEveryDatagram(t *testing.T) {
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	guard := l.Attach(allow(listed.V4, listed.V6))
	wire := l.World.Capture()
	send := func(conn net.PacketConn, addr netip.Addr) error {
		must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		if _, err := conn.WriteTo([]byte("ping"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, echoPort))); err != nil {
			return err
		}
		_, _, err := conn.ReadFrom(make([]byte, 4))
		return err
	}

	for network, pair := range map[string][2]netip.Addr{"udp4": {listed.V4, unlisted.V4}, "udp6": {listed.V6, unlisted.V6}} {
		conn := guard.ListenPacket(network, ":0")
		must(t, send(conn, pair[0]))
		wantErrno(t, send(conn, pair[1]), syscall.EPERM)
		must(t, send(conn, pair[0]))
		if wire.Reached(pair[1]) {
			t.Fatalf("a datagram reached %v", pair[1])
		}
		must(t, send(l.Outside.ListenPacket(network, ":0"), pair[1]))
	}
}

// Resolvers connect a UDP socket only to learn which source address they would use.
func TestConnectingUDPIsNoDenial(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("unlisted.test")
	guard := l.Attach("")
	events := guard.Tail()
	for _, addr := range []netip.Addr{site.V4, site.V6} {
		connect(t, guard.Cgroup, "udp", lab.At(addr, 443))
	}
	events.None(lab.Event{})
}

func TestTheGuardCoversCgroupsBelowAndNoOthers(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	before := l.Cgroup("agent.slice/before")
	l.Attach("")
	for _, c := range []*lab.Cgroup{before, l.Cgroup("agent.slice/after/deeper")} {
		wantRefused(t, l, c, "tcp", unlisted.V4, echoPort)
	}
	wantReached(t, l.Cgroup("agent.slice2"), "tcp", lab.At(unlisted.V4, echoPort))
}

func TestTwoGuardsKeepTheirOwnPolicies(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "first.test", "second.test")
	guards := []*lab.Guard{
		l.Cgroup("first.slice").Attach(allow("first.test:7")),
		l.Cgroup("second.slice").Attach(allow("second.test:7")),
	}
	for i, guard := range guards {
		wantReached(t, guard.Cgroup, "tcp", sites[i].Name+":7")
	}
	for i, guard := range guards {
		wantRefused(t, l, guard.Cgroup, "tcp", sites[1-i].V4, echoPort)
	}
	l.Egressd("status").OK().Says("first.slice: enforcing", "second.slice: enforcing")
}

func TestFastOpenIsAConnect(t *testing.T) {
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	guard := l.Attach(allow(listed.V4))
	wire := l.World.Capture()
	open := func(c *lab.Cgroup, addr netip.Addr) error {
		return unix.Sendto(socket(t, c, addr, unix.SOCK_STREAM, 0), []byte("ping"), unix.MSG_FASTOPEN, sockaddr(addr, echoPort))
	}
	must(t, open(guard.Cgroup, listed.V4))
	wantErrno(t, open(guard.Cgroup, unlisted.V4), syscall.EPERM)
	if wire.Reached(unlisted.V4) {
		t.Fatal("a SYN got out")
	}
	must(t, open(l.Outside, unlisted.V4))
}

func TestDatagramsLargerThanTheLinkPass(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	guard := l.Attach(allow(site.V4, site.V6))
	for _, addr := range []netip.Addr{site.V4, site.V6} {
		must(t, echo(connect(t, guard.Cgroup, "udp", lab.At(addr, echoPort)), strings.Repeat("x", 20_000)))
	}
}
