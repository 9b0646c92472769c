package tests

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// These are packets that leave, or reach a service, where the packet hooks would not see it.

func TestJoiningAGroupCarriesNothingOut(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	wire := l.World.Capture()
	join := func(c *lab.Cgroup, fourteenBytes string) {
		request := unix.IPv6Mreq{Multiaddr: [16]byte([]byte("\xff\x0e" + fourteenBytes))}
		must(t, unix.SetsockoptIPv6Mreq(socket(t, c, lab.Host6, unix.SOCK_DGRAM, 0), unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &request))
	}
	join(guard.Cgroup, "from the agent")
	join(l.Outside, "from a control")
	l.Eventually("the control", func() bool { return wire.Carried("from a control") })
	if wire.Carried("from the agent") {
		t.Fatal("the group's address got out")
	}
}

func TestAListenerCannotRouteItsAnswer(t *testing.T) {
	const secret, segmentRouting = "sixteen bytes...", 4
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach("")
	wire := l.World.Capture()
	attempt := func(c *lab.Cgroup, port int) error {
		server, client := socket(t, c, lab.Host6, unix.SOCK_STREAM, 0), socket(t, c, lab.Host6, unix.SOCK_STREAM, 0)
		header := slices.Concat([]byte{0, 6, segmentRouting, 2, 2, 0, 0, 0}, make([]byte, 16), []byte(secret), unlisted.V6.AsSlice())
		err := unix.SetsockoptString(server, unix.SOL_IPV6, unix.IPV6_RTHDR, string(header))
		must(t, unix.Bind(server, sockaddr(lab.Host6, port)))
		must(t, unix.Listen(server, 1))
		must(t, unix.SetNonblock(client, true))
		_ = unix.Connect(client, sockaddr(lab.Host6, port)) // the answer may not come back
		return err
	}
	wantErrno(t, attempt(guard.Cgroup, 7001), syscall.EPERM)
	if wire.Carried(secret) {
		t.Fatal("the header got out")
	}
	must(t, attempt(l.Outside, 7002))
	l.Eventually("the control", func() bool { return wire.Carried(secret) })
}

func TestAServiceBoundToADeviceIsNotTheAgents(t *testing.T) {
	const port = 7001
	for _, addr := range []netip.Addr{lab.Host4, lab.Host6} {
		t.Run(addr.String(), func(t *testing.T) {
			l := lab.New(t)
			guard := l.Attach("")
			bind := func(c *lab.Cgroup, device string, reuse int) int {
				fd := socket(t, c, addr, unix.SOCK_DGRAM, 0)
				must(t, unix.BindToDevice(fd, device))
				must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, reuse))
				must(t, unix.Bind(fd, sockaddr(addr, port)))
				must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1-reuse))
				return fd
			}
			service := bind(l.Outside, "eth0", 1)
			must(t, unix.SetsockoptInt(service, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
			send := func(c *lab.Cgroup, text string) error {
				return unix.Sendto(socket(t, c, addr, unix.SOCK_DGRAM, 0), []byte(text), 0, sockaddr(addr, port))
			}

			wantErrno(t, send(guard.Cgroup, contraband), syscall.EPERM)
			// A socket of the agent's on the same port, which the packet would pass by.
			for reuse, device := range []string{"lo", ""} {
				decoy := bind(guard.Cgroup, device, reuse)
				wantErrno(t, send(guard.Cgroup, contraband), syscall.EPERM)
				must(t, unix.SetsockoptInt(decoy, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
			}
			must(t, send(l.Outside, "control"))
			first := make([]byte, 100)
			if size, _, err := unix.Recvfrom(service, first, 0); err != nil || string(first[:size]) != "control" {
				t.Fatalf("the service first got %q, %v", first, err)
			}
		})
	}
}

// A socket outlives its process, and sends what it has queued at the pace that it was given.
func TestRunEndsWhatItsCommandLeftUnchecked(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test", "inside.test", "outside.test")
	paced := func(name string) string {
		return l.Write(name+".py", fmt.Sprintf(`
import os, socket
SO_MAX_PACING_RATE = 47
hello = bytes.fromhex("%x")
s = socket.create_connection((socket.gethostbyname("listed.test"), 443))
s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
s.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, 800)
for i in range(30):
    s.send(hello[i:i + 1], socket.MSG_EOR)
s.send(hello[30:])
os._exit(0)
`, helloFor(name)))
	}
	l.Egressd("run", "--allow", "listed.test", "--", "python3", paced("inside.test")).OK()
	l.Outside.Run("python3", paced("outside.test")).OK()
	l.Eventually("the control, which started later", func() bool { return l.World.Saw("outside.test") })
	wantUnseen(t, l, "inside.test")
}
