package tests

import (
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// Any user may send from another machine's IPv6 address. This machine's own "port unreachable",
// or an allowed server's answer, then goes to that machine with the data in it.
func TestABorrowedSourceAddressCarriesNothingOut(t *testing.T) {
	const closedPort = 9
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	guard := l.Attach(allow(listed.V6))
	events := guard.Tail()
	borrow := func(c *lab.Cgroup, kind int) int {
		fd := socket(t, c, unlisted.V6, kind, 0)
		must(t, unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_FREEBIND, 1))
		must(t, unix.Bind(fd, sockaddr(unlisted.V6, 0)))
		must(t, unix.SetNonblock(fd, true))
		return fd
	}

	for _, to := range []netip.AddrPort{netip.AddrPortFrom(lab.Host6, closedPort), netip.AddrPortFrom(listed.V6, echoPort)} {
		wire := l.World.Capture()
		send := func(c *lab.Cgroup) error {
			return unix.Sendto(borrow(c, unix.SOCK_DGRAM), []byte(contraband), 0, sockaddr(to.Addr(), int(to.Port())))
		}
		wantErrno(t, send(guard.Cgroup), syscall.EPERM)
		events.Await(lab.Event{Verdict: "deny", Reason: "protocol", Addr: to.Addr().String()})
		if wire.Carried(contraband) {
			t.Fatalf("a datagram to %v got out", to)
		}
		must(t, send(l.Outside))
		l.Eventually("the control", func() bool { return wire.Carried(contraband) })
	}

	const port = 8
	wire := l.World.Capture()
	if err := unix.Connect(borrow(guard.Cgroup, unix.SOCK_STREAM), sockaddr(listed.V6, port)); err == nil {
		t.Fatal("connected from a borrowed address")
	}
	events.Await(lab.Event{Verdict: "deny", Reason: "protocol", Proto: "tcp", Port: port})
	if wire.ReachedPort(listed.V6, port) {
		t.Fatal("a SYN got out")
	}
	_ = unix.Connect(borrow(l.Outside, unix.SOCK_STREAM), sockaddr(listed.V6, port)) // no answer comes back
	l.Eventually("the control", func() bool { return wire.ReachedPort(listed.V6, port) })
}
