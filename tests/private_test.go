package tests

import (
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

var loopback4, loopback6 = netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()

// service is an echo server on the host, which counts the connections and datagrams that reach it.
type service struct {
	net.Listener
	visits *atomic.Int32
}

func (s service) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err == nil {
		s.visits.Add(1)
	}
	return conn, err
}

// serveLocally starts a TCP and a UDP echo server in a cgroup.
func serveLocally(c *lab.Cgroup, address string) service {
	s := service{c.Listen("tcp", address), new(atomic.Int32)}
	go lab.Echo(s)
	go lab.EchoPackets(c.ListenPacket("udp", address), func(string) { s.visits.Add(1) })
	return s
}

// wantShut is wantRefused for a service on the host.
func (s service) wantShut(t *testing.T, l *lab.Lab, agent *lab.Cgroup, address string) {
	t.Helper()
	for _, network := range []string{"tcp", "udp"} {
		before := s.visits.Load()
		wantErrno(t, visit(agent, network, address), syscall.EPERM)
		wantReached(t, l.Outside, network, address)
		if visits := s.visits.Load() - before; visits != 1 {
			t.Fatalf("%s %s had %d visits, want only the control's", network, address, visits)
		}
	}
}

func TestTheAgentAndThisMachineReachTheAgentsServers(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	events := guard.Tail()
	for listen, addresses := range map[string][]string{
		"127.0.0.1:3000": {"127.0.0.1:3000", "0.0.0.0:3000"},
		"127.0.0.2:3001": {"127.0.0.2:3001"},
		"[::1]:3002":     {"[::1]:3002"},
		":3003":          {"127.0.0.1:3003", "[::1]:3003", lab.At(lab.Host4, 3003), lab.At(lab.Host6, 3003)},
	} {
		serveLocally(guard.Cgroup, listen)
		for _, address := range addresses {
			for _, c := range []*lab.Cgroup{guard.Cgroup, l.Cgroup("agent.slice/child"), l.Outside} {
				wantReached(t, c, "tcp", address)
				wantReached(t, c, "udp", address)
			}
		}
	}
	events.None(lab.Event{Verdict: "deny"})
}

func TestARealServerOfTheAgents(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	agent := guard.As(lab.Nobody)
	agent.Start("node", "-e", `require("http").createServer((_, reply) => reply.end("mine")).listen(3000, () => console.log("ready"))`).Await("ready")
	for _, c := range []*lab.Cgroup{agent, l.Outside} {
		curl(c, "http://localhost:3000", "http://[::1]:3000").OK().Says("minemine")
	}
}

func TestAListenerThatWasNeverBoundIsTheAgentsToo(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	fd := socket(t, guard.Cgroup, loopback4, unix.SOCK_STREAM, 0)
	must(t, unix.Listen(fd, 1))
	local, err := unix.Getsockname(fd)
	must(t, err)
	connect(t, guard.Cgroup, "tcp", lab.At(loopback4, local.(*unix.SockaddrInet4).Port))
}

func TestOtherLocalServicesStayShut(t *testing.T) {
	l := lab.New(t)
	other := serveLocally(l.Outside, ":5432")
	guard := l.Attach(allow("0.0.0.0/0", "::/0")) // A wide range is no exemption.
	events := guard.Tail()
	for _, addr := range []netip.Addr{loopback4, loopback6, lab.Host4, lab.Host6, netip.IPv4Unspecified()} {
		other.wantShut(t, l, guard.Cgroup, lab.At(addr, 5432))
	}
	events.Await(lab.Event{Verdict: "deny", Reason: "private", Proto: "tcp", Addr: "127.0.0.1", Port: 5432})
}

func TestAnotherGuardsServersAreNotTheAgents(t *testing.T) {
	l := lab.New(t)
	other := serveLocally(l.Cgroup("other.slice").Attach("").Cgroup, "127.0.0.1:3000")
	other.wantShut(t, l, l.Attach("").Cgroup, "127.0.0.1:3000")
}

func TestWhereNothingListensTheConnectionIsSimplyRefused(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	events := guard.Tail()
	for _, addr := range []netip.Addr{loopback4, loopback6} {
		wantErrno(t, visit(guard.Cgroup, "tcp", lab.At(addr, 3000)), syscall.ECONNREFUSED)
	}
	events.None(lab.Event{})
}

func TestOneExemptLoopbackPort(t *testing.T) {
	for name, policy := range map[string]string{"exempt": list("exempt", "localhost:5432"), "allow": allow("localhost:5432")} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			serveLocally(l.Outside, ":5432")
			neighbour := serveLocally(l.Outside, ":5433")
			guard := l.Attach(policy)
			for _, addr := range []netip.Addr{loopback4, loopback6} {
				wantReached(t, guard.Cgroup, "tcp", lab.At(addr, 5432))
				neighbour.wantShut(t, l, guard.Cgroup, lab.At(addr, 5433))
			}
		})
	}
}

func TestAWildcardListenerDoesNotOwnOtherMachines(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(5432)
	guard := l.Attach("")
	serveLocally(guard.Cgroup, ":5432")
	wire := l.World.Capture()
	for _, addr := range []netip.Addr{lab.Private4, lab.Private6, nthAddress(1)} {
		l.World.EchoUDP(addr, 5432)
		for _, network := range []string{"tcp", "udp"} {
			wantEnded(t, visit(guard.Cgroup, network, lab.At(addr, 5432)))
		}
		if wire.Reached(addr) {
			t.Fatalf("a packet reached %v", addr)
		}
		wantReached(t, l.Outside, "tcp", lab.At(addr, 5432))
	}
}

func TestAWildcardListenerDoesNotOwnANarrowerOne(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	other := serveLocally(l.Outside, "127.0.0.1:5432")
	serveLocally(guard.Cgroup, "127.0.0.2:5432")
	guard.Listen("tcp6", "[::]:5432")
	other.wantShut(t, l, guard.Cgroup, "127.0.0.1:5432")
}

func TestPrivateHosts(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	neighbour := lab.Private4.Next()
	guard := l.Attach(allow("0.0.0.0/0") + list("exempt", lab.Private4))
	wantReached(t, guard.Cgroup, "tcp", lab.At(lab.Private4, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", neighbour, echoPort)
	wantRefused(t, l, guard.Cgroup, "tcp", lab.Private6, echoPort)

	guard.Reload("strict = false").OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(neighbour, echoPort))
	wantReached(t, guard.Cgroup, "tcp", lab.At(lab.Private6, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", nthAddress(1), echoPort)
}

func TestANameThatResolvesToAPrivateAddressNeedsAnExemption(t *testing.T) {
	l := lab.New(t)
	l.World.DNS.Set("intranet.test", lab.Private4)
	guard := l.Attach(allow("intranet.test"))
	events := guard.Tail()
	wire := l.World.Capture()
	curl(guard.Cgroup, "https://intranet.test").Fails()
	curl(guard.Cgroup, "--resolve", "intranet.test:443:"+lab.Private4.String(), "https://intranet.test").Fails()
	events.Await(lab.Event{Verdict: "deny", Reason: "private"})
	if wire.Reached(lab.Private4) {
		t.Fatal("a packet reached the private host")
	}
	for _, exemption := range []any{"intranet.test", lab.Private4} {
		guard.Reload(allow("intranet.test") + list("exempt", exemption)).OK()
		curl(guard.Cgroup, "https://intranet.test", "http://intranet.test").OK()
	}
}

func TestOwnConnectionsOutlastReloadsAndRestarts(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	serveLocally(guard.Cgroup, ":3000")
	var conns []net.Conn
	for _, c := range []*lab.Cgroup{guard.Cgroup, l.Outside} {
		for _, addr := range []netip.Addr{loopback4, loopback6, lab.Host4} {
			conns = append(conns, connect(t, c, "tcp", lab.At(addr, 3000)))
		}
	}
	for _, change := range []func(){
		func() { guard.Reload(allow("listed.test")).OK() },
		func() { guard.Daemon.Stop(syscall.SIGKILL) },
		func() { l.Attach("") },
	} {
		change()
		for _, conn := range conns {
			must(t, echo(conn, "still here"))
		}
		wantReached(t, guard.Cgroup, "tcp", "127.0.0.1:3000")
	}
}

func TestAServerOlderThanTheGuardIsTheAgentsToo(t *testing.T) {
	l := lab.New(t)
	l.Cgroup("agent.slice").Start("node", "-e", `
		const udp = require("dgram").createSocket("udp4", (data, from) => udp.send(data, from.port, from.address))
		const tcp = require("net").createServer(conn => conn.pipe(conn))
		udp.bind(3000, "127.0.0.1", () => tcp.listen(3000, "127.0.0.1", () => console.log("ready")))`).Await("ready")
	guard := l.Attach("")
	for _, c := range []*lab.Cgroup{guard.Cgroup, l.Outside} {
		wantReached(t, c, "tcp", "127.0.0.1:3000")
		wantReached(t, c, "udp", "127.0.0.1:3000")
	}
}
