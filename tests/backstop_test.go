package tests

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

func TestPing(t *testing.T) {
	l := lab.New(t)
	l.Sysctl("ipv4/ping_group_range", "0 65534")
	listed, unlisted := echoPair(l)
	named := l.World.Site("named.test")
	guard := l.Attach(allow(listed.V4, listed.V6, named.Name))
	events := guard.Tail()
	resolve(t, guard.Cgroup, named.Name)
	wire := l.World.Capture()
	ping := func(c *lab.Cgroup, addr netip.Addr) lab.Result {
		return c.As(lab.Nobody).Run("ping", "-n", "-c", "1", "-W", "30", addr.String())
	}

	ping(guard.Cgroup, listed.V4).OK()
	ping(guard.Cgroup, listed.V6).OK()
	for _, addr := range []netip.Addr{unlisted.V4, unlisted.V6, named.V4, lab.LinkLocal4} {
		protocol, request := unix.IPPROTO_ICMP, []byte{8, 0, 0, 0, 0, 0, 0, 1}
		if addr.Is6() {
			protocol, request[0] = unix.IPPROTO_ICMPV6, 128
		}
		err := unix.Sendto(socket(t, guard.Cgroup, addr, unix.SOCK_DGRAM, protocol), request, 0, sockaddr(addr, 0))
		if addr.Is4() { // Linux tells an IPv6 ping socket nothing of a dropped packet.
			wantErrno(t, err, syscall.EPERM)
		}
		events.Await(lab.Event{Verdict: "deny", Proto: "icmp", Addr: addr.String()})
		if wire.Reached(addr) {
			t.Fatalf("a ping reached %v", addr)
		}
		ping(l.Outside, addr).OK()
	}
}

func TestSocketsThatNoHookCouldJudgeAreRefused(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	events := guard.Tail()
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		for _, kind := range [][2]int{{unix.SOCK_RAW, unix.IPPROTO_RAW}, {unix.SOCK_RAW, unix.IPPROTO_TCP}, {unix.SOCK_RAW, unix.IPPROTO_GRE}} {
			_, err := guard.Socket(family, kind[0], kind[1])
			wantErrno(t, err, syscall.EPERM)
			fd, err := l.Outside.Socket(family, kind[0], kind[1])
			must(t, err)
			unix.Close(fd)
		}
	}
	events.Await(lab.Event{Verdict: "deny", Reason: "protocol"})
}

// Multipath TCP could spread a hello over connections. Programs that try it fall back to TCP.
func TestMultipathTCPIsRefused(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	if _, err := guard.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP); err == nil {
		t.Error("the agent got a multipath socket")
	}
	socket(t, l.Outside, lab.Host4, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
}

func TestRawSocketsOlderThanTheGuard(t *testing.T) {
	const experimental = 253
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	agent := l.Cgroup("agent.slice")
	old := map[bool]int{}
	for _, addr := range []netip.Addr{listed.V4, listed.V6} {
		old[addr.Is4()] = socket(t, agent, addr, unix.SOCK_RAW, experimental)
	}
	events := l.Attach(allow("unlisted.test")).Tail()
	wire := l.World.Capture()
	for _, addr := range []netip.Addr{unlisted.V4, unlisted.V6} {
		wantErrno(t, unix.Sendto(old[addr.Is4()], []byte(contraband), 0, sockaddr(addr, 0)), syscall.EPERM)
		events.Await(lab.Event{Verdict: "deny", Proto: "other", Addr: addr.String()})
		if wire.Reached(addr) {
			t.Fatalf("a raw packet reached %v", addr)
		}
		must(t, unix.Sendto(socket(t, l.Outside, addr, unix.SOCK_RAW, experimental), []byte(contraband), 0, sockaddr(addr, 0)))
		l.Eventually("the control", func() bool { return wire.Reached(addr) })
	}
}

// routeThrough makes a socket's packets go to hop before their destination.
func routeThrough(hop netip.Addr) func(fd int) error {
	return func(fd int) error {
		if hop.Is4() {
			const looseSourceRoute = 131
			option := slices.Concat([]byte{looseSourceRoute, 7, 4}, hop.AsSlice(), []byte{0})
			return errors.Join(
				unix.SetsockoptString(fd, unix.SOL_IP, unix.IP_OPTIONS, string(option)),
				unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TOS, 0x10)) // This makes the socket look for its route again.
		}
		const segmentRouting = 4
		header := slices.Concat([]byte{0, 4, segmentRouting, 1, 1, 0, 0, 0}, make([]byte, 16), hop.AsSlice())
		return unix.SetsockoptString(fd, unix.SOL_IPV6, unix.IPV6_RTHDR, string(header))
	}
}

func TestSourceRoutesLeadNowhere(t *testing.T) {
	for _, network := range []string{"tcp4", "udp4", "tcp6", "udp6"} {
		t.Run(network, func(t *testing.T) {
			l := lab.New(t)
			listed, unlisted := echoPair(l)
			destination, hop := listed.V4, unlisted.V4
			if network[3] == '6' {
				destination, hop = listed.V6, unlisted.V6
			}
			route := func(c *lab.Cgroup) (net.Conn, error) {
				conn := connect(t, c, network, lab.At(destination, echoPort))
				must(t, echo(conn, "direct"))
				return conn, onSocket(conn, routeThrough(hop))
			}
			older, err := route(l.Cgroup("agent.slice"))
			must(t, err)
			guard := l.Attach(allow(listed.V4, listed.V6))
			wire := l.World.Capture()

			_, err = route(guard.Cgroup)
			wantErrno(t, err, syscall.EPERM)
			_, _ = older.Write([]byte(contraband)) // Only UDP learns of a refusal here.
			guard.Daemon.Await("protocol")
			if wire.Reached(hop) || wire.Carried(contraband) {
				t.Fatal("a routed packet got out")
			}
			control, err := route(l.Outside)
			must(t, err)
			_, _ = control.Write([]byte(contraband))
			l.Eventually("the control", func() bool { return wire.Reached(hop) })
		})
	}
}

func TestConnectionsOlderThanTheGuard(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "address.test", "name.test", "unlisted.test")
	agent := l.Cgroup("agent.slice")
	open := func(c *lab.Cgroup, network string, addr netip.Addr) net.Conn {
		conn := connect(t, c, network, lab.At(addr, echoPort))
		must(t, echo(conn, "before"))
		return conn
	}
	kept := []net.Conn{open(agent, "tcp", sites[0].V4), open(agent, "udp", sites[0].V4), open(l.Outside, "tcp", sites[2].V4)}
	// The first of these is for a listed name, but it never showed that name.
	cut := []net.Conn{open(agent, "tcp", sites[1].V4), open(agent, "tcp", sites[2].V4), open(agent, "tcp", sites[2].V6)}
	datagrams := open(agent, "udp", sites[2].V4)

	guard := l.Attach(allow(sites[0].V4, "name.test:7"))
	guard.Daemon.Await("cut 3 connections")
	wire := l.World.Capture()
	for _, conn := range append(cut, datagrams) {
		wantEnded(t, echo(conn, contraband))
	}
	for _, conn := range kept {
		must(t, echo(conn, "after"))
	}
	if wire.Carried(contraband) {
		t.Error("an old connection sent more")
	}
}

// In a container the kernel's own sockets, which send neighbour discovery, are in the guarded cgroup.
func TestIPv6WorksInANetworkNamespaceMadeInsideTheGuard(t *testing.T) {
	l := lab.New(t)
	const near, far = "fd00:c::2", "fd00:c::1"
	guard := l.Attach(allow(far))
	l.World.Run("ip", "link", "add", "far", "type", "veth", "peer", "near", "netns", fmt.Sprint(os.Getpid())).OK()
	l.World.Run("ip", "address", "add", far+"/64", "dev", "far", "nodad").OK()
	l.World.Run("ip", "link", "set", "far", "up").OK()
	guard.Shell(`ip netns add box; ip link set near netns box
		ip -n box address add ` + near + `/64 dev near nodad; ip -n box link set near up
		nsenter --net=/run/netns/box curl -fsS "http://[` + far + `]/"`).OK().Says("hello")
}
