package tests

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// mirrorLoopback routes 127.0.0.1 as WSL2's mirrored networking does: out through the device
// loopback0, whose far end sends it back.
func mirrorLoopback(t *testing.T, l *lab.Lab) {
	t.Helper()
	t.Cleanup(func() {
		l.Outside.Shell(`ip rule add pref 0 lookup local; ip rule delete pref 2
			for i in 1 2; do ip rule delete pref 0 iif loopback0 || true; ip rule delete pref 1; done
			ip link delete loopback0`).OK()
	})
	l.Outside.Shell(`ip link add loopback0 address 02:00:00:00:01:01 type veth peer name windows netns ` + l.World.Namespace() + `
		ip link set loopback0 up
		cd /proc/sys/net/ipv4/conf/loopback0; echo 1 >route_localnet; echo 1 >accept_local; echo 0 >rp_filter
		ip neigh add 169.254.73.152 lladdr 02:00:00:00:01:01 dev loopback0
		ip route add 127.0.0.1 via 169.254.73.152 dev loopback0 src 127.0.0.1 onlink table 127
		ip rule add pref 2 lookup local; ip rule delete pref 0
		ip rule add pref 0 iif loopback0 lookup local
		ip rule add pref 1 ipproto tcp lookup 127; ip rule add pref 1 ipproto udp lookup 127`).OK()
	l.World.Run("ip", "link", "set", "windows", "up").OK()
	l.World.Run("nft", `add table netdev mirror
		add chain netdev mirror back { type filter hook ingress device windows priority 0; }
		add rule netdev mirror back ip daddr 127.0.0.1 fwd to windows`).OK()
	l.Outside.Run("ip", "route", "get", "127.0.0.1", "ipproto", "udp").OK().Says("loopback0")
}

func TestMirroredNetworking(t *testing.T) {
	l := lab.New(t)
	mirrorLoopback(t, l)
	l.World.Site("listed.test", "unlisted.test")
	guard := l.Attach(allow("listed.test"))
	events := guard.Tail()
	curl(guard.Cgroup, "-4", "https://listed.test/").OK()
	curl(guard.Cgroup, "-4", "http://listed.test/").OK()
	serve := func(from *lab.Cgroup, address string) {
		go lab.Echo(from.Listen("tcp4", address))
		go lab.EchoPackets(from.ListenPacket("udp4", address), func(string) {})
	}
	serve(guard.Cgroup, "127.0.0.1:3000")
	serve(l.Outside, "127.0.0.1:3001")
	for _, network := range []string{"tcp", "udp"} {
		wantReached(t, guard.Cgroup, network, "127.0.0.1:3000")
		wantReached(t, l.Outside, network, "127.0.0.1:3001")
	}
	wantReached(t, l.Outside, "tcp", "127.0.0.1:3000")
	events.None(lab.Event{Verdict: "deny"})

	// Nothing listens at 3002 here, but a service of Windows may.
	wire, loopback := l.World.Capture(), netip.MustParseAddr("127.0.0.1")
	for _, port := range []int{3001, 3002} {
		for _, network := range []string{"tcp", "udp"} {
			if wantEnded(t, visit(guard.Cgroup, network, lab.At(loopback, port))); wire.ReachedPort(loopback, port) {
				t.Errorf("%s to port %d left through the mirror", network, port)
			}
		}
	}
	if wantReached(t, l.Outside, "udp", "127.0.0.1:3001"); !wire.ReachedPort(loopback, 3001) {
		t.Error("the capture missed the control")
	}
	curl(guard.Cgroup, "https://unlisted.test/").Fails()
	wantUnasked(t, l, "unlisted")
}

func TestSocketsThatAreBoundToADevice(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("listed.test")
	guard := l.Attach(allow("listed.test"))
	agent := guard.As(lab.Nobody)
	l.Outside.Shell("ip link add dead type veth peer name end; ip link set dead up; ip addr add 10.201.0.2/24 dev dead").OK()
	t.Cleanup(func() { l.Outside.Run("ip", "link", "delete", "dead").OK() })

	for _, scheme := range []string{"http", "https"} {
		for _, binding := range [][]string{{"-4", "--interface", "eth0"}, {"-6", "--interface", "eth0"}, {"-4", "--interface", lab.Host4.String()}} {
			curl(agent, append(binding, scheme+"://listed.test/")...).OK()
		}
	}
	// The binding holds, although it was put off: this device leads nowhere.
	hits := len(l.World.Hits())
	for _, scheme := range []string{"http", "https"} {
		curl(agent, "-4", "--max-time", "1", "--interface", "dead", scheme+"://listed.test/").Fails()
	}
	if got := l.World.Hits()[hits:]; len(got) > 0 {
		t.Errorf("%s was reached through another device: %v", site.Name, got)
	}

	for _, port := range []int{0, 3000} {
		if device := listenOn(t, guard.Cgroup, "eth0", port); device != "eth0" {
			t.Errorf("a listener at port %d is bound to %q", port, device)
		}
	}
}

// listenOn starts a listener that is bound to a device, and returns the device that the kernel has for it.
func listenOn(t *testing.T, in *lab.Cgroup, device string, port int) string {
	t.Helper()
	fd, err := in.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	must(t, err)
	defer unix.Close(fd)
	must(t, unix.BindToDevice(fd, device))
	must(t, unix.Bind(fd, &unix.SockaddrInet4{Port: port}))
	must(t, unix.Listen(fd, 1))
	bound, err := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	must(t, err)
	return bound
}
