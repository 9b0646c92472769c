package tests

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// callers pairs a machine in the world with the host's address of that family.
var callers = map[netip.Addr]netip.Addr{
	netip.MustParseAddr("203.0.113.9"): lab.Host4,
	netip.MustParseAddr("2001:db8::9"): lab.Host6,
}

func callIn(t *testing.T, l *lab.Lab, from netip.Addr, address string) net.Conn {
	t.Helper()
	conn, err := l.World.Dial(from, address, lab.Patience)
	must(t, err)
	must(t, echo(conn, "ping"))
	return conn
}

// wantNoAnswer cannot fail on a slow machine: the guard's event, not the wait, shows the refusal.
func wantNoAnswer(t *testing.T, l *lab.Lab, events *lab.Events, from netip.Addr, address string) {
	t.Helper()
	if _, err := l.World.Dial(from, address, 200*time.Millisecond); err == nil {
		t.Fatalf("%v connected to %s", from, address)
	}
	events.Await(lab.Event{Verdict: "deny", Reason: "inbound", Addr: from.String()})
}

func TestOtherMachinesReachOnlyListenPorts(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("listen = [3000]")
	events := guard.Tail()
	serveLocally(guard.Cgroup, ":3000")
	shut := serveLocally(guard.Cgroup, ":3001")
	serveLocally(l.Outside, ":3002")
	for from, host := range callers {
		wantNoAnswer(t, l, events, from, lab.At(host, 3001))
		callIn(t, l, from, lab.At(host, 3000))
		callIn(t, l, from, lab.At(host, 3002))
	}
	if shut.visits.Load() != 0 {
		t.Error("the shut port accepted a connection")
	}
}

func TestAnAddressRuleLetsItsMachineIn(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach(allow("203.0.113.9", "2001:db8::9"))
	events := guard.Tail()
	serveLocally(guard.Cgroup, ":3000")
	for from, host := range callers {
		callIn(t, l, from, lab.At(host, 3000))
		wantNoAnswer(t, l, events, from.Next(), lab.At(host, 3000))
	}
}

func TestAListenPortIsNoWayOut(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach("listen = [3000]")
	wire := l.World.Capture()
	attempt := func(c *lab.Cgroup, network string, port int) error {
		conn, err := c.DialWith(network, lab.At(unlisted.V4, echoPort), func(fd int) error {
			return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port})
		})
		if err != nil {
			return err
		}
		return echo(conn, "ping")
	}
	for _, network := range []string{"tcp", "udp"} {
		wantErrno(t, attempt(guard.Cgroup, network, 3000), syscall.EPERM)
	}
	if wire.Reached(unlisted.V4) {
		t.Fatal("a packet got out")
	}
	for _, network := range []string{"tcp", "udp"} {
		must(t, attempt(l.Outside, network, 3001))
	}
}

func TestAListenPortIsShutToTheFloorAndTheDenyList(t *testing.T) {
	l := lab.New(t)
	denied := netip.MustParseAddr("203.0.113.9")
	guard := l.Attach("listen = [3000]\n" + list("deny", denied))
	events := guard.Tail()
	server := serveLocally(guard.Cgroup, ":3000")
	serveLocally(l.Outside, ":3001")
	for _, from := range []netip.Addr{denied, lab.LinkLocal4} {
		if _, err := l.World.Dial(from, lab.At(lab.Host4, 3000), 200*time.Millisecond); err == nil || server.visits.Load() != 0 {
			t.Fatalf("%v connected", from)
		}
		events.Await(lab.Event{Verdict: "deny", Addr: from.String()})
		callIn(t, l, from, lab.At(lab.Host4, 3001))
	}
}

func TestRemovingAListenPortEndsItsConnections(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("listen = [3000, 3001]")
	serveLocally(guard.Cgroup, ":3000")
	serveLocally(guard.Cgroup, ":3001")
	from := netip.MustParseAddr("203.0.113.9")
	kept, gone := callIn(t, l, from, lab.At(lab.Host4, 3000)), callIn(t, l, from, lab.At(lab.Host4, 3001))
	guard.Reload("listen = [3000]").OK()
	wire := l.World.Capture()
	must(t, gone.SetDeadline(time.Now().Add(300*time.Millisecond)))
	if echo(gone, contraband) == nil || wire.Carried(contraband) {
		t.Error("the agent still answers on the port")
	}
	must(t, echo(kept, "after"))
}
