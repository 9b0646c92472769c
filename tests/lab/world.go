package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Addresses in the lab. Beyond these, the world answers on all of 192.0.2.0/24,
// 198.51.100.0/24, 203.0.113.0/24, 198.18.0.0/15 and 2001:db8::/32, and on the /24
// or /64 around each private and link-local address here.
var (
	Host4      = netip.MustParseAddr("10.200.0.2") // The host's own, on its device eth0.
	Host6      = netip.MustParseAddr("fd00:1ab::2")
	Resolver   = netip.MustParseAddr("192.0.2.53") // The name server in the host's resolv.conf.
	Private4   = netip.MustParseAddr("10.0.0.5")   // Another machine in the private tier.
	Private6   = netip.MustParseAddr("fd00:77::5")
	LinkLocal4 = netip.MustParseAddr("169.254.77.5") // Inside the floor, and no cloud's metadata address.
	LinkLocal6 = netip.MustParseAddr("fe80::77%eth0")
)

// Fixed neighbours spare the first packet of every test an address resolution. The kernel may have
// learnt one already, from a router solicitation.
// The index of eth0 is fixed because package net caches it.
const (
	hostSetup = `link add eth0 index 7776 address 02:00:00:00:00:02 type veth peer name uplink index 7777 address 02:00:00:00:00:01 netns %s
addr add 10.200.0.2/24 dev eth0
addr add fd00:1ab::2/64 dev eth0 nodad
addr add fe80::2/64 dev eth0 nodad
link set eth0 up
neigh replace 10.200.0.1 lladdr 02:00:00:00:00:01 dev eth0
neigh replace fd00:1ab::1 lladdr 02:00:00:00:00:01 dev eth0
neigh replace fe80::77 lladdr 02:00:00:00:00:01 dev eth0
route add default via 10.200.0.1
route add default via fd00:1ab::1
`
	worldSetup = `link set lo up
addr add 10.200.0.1/24 dev uplink
addr add fd00:1ab::1/64 dev uplink nodad
addr add fe80::77/64 dev uplink nodad
link set uplink up
neigh replace 10.200.0.2 lladdr 02:00:00:00:00:02 dev uplink
neigh replace fd00:1ab::2 lladdr 02:00:00:00:00:02 dev uplink
neigh replace fe80::2 lladdr 02:00:00:00:00:02 dev uplink
route add default via 10.200.0.2
route add default via fd00:1ab::2
`
	worldRanges = "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 198.18.0.0/15 2001:db8::/32 " +
		"10.0.0.0/24 fd00:77::/64 169.254.77.0/24"
)

// World is the network beyond the host. On every one of its addresses it serves
// DNS on port 53, HTTP on 80 and HTTPS on 443.
type World struct {
	// DNS is the world's name server.
	DNS *DNS
	// Web routes the requests of every HTTP and HTTPS server. It starts with:
	//
	//	/          "hello from HOST\n"
	//	/bytes/N   the first N bytes of [Pattern]
	//	/digest    the SHA-256 of the request's body, in hex
	//	/stream    a line every 10 ms, without end
	//	/upgrade   101 Switching Protocols, then an echo
	Web *http.ServeMux

	lab       *Lab
	namespace *os.File
	hits      journal[Hit]
	last      Site
}

// Site is a name with addresses of its own.
type Site struct {
	Name   string
	V4, V6 netip.Addr
}

// At spells an address and a port for Dial and Listen.
func At(addr netip.Addr, port int) string {
	return netip.AddrPortFrom(addr, uint16(port)).String()
}

// Site takes a new IPv4 and a new IPv6 address, and points name at them. Further
// names share those addresses, like tenants of one CDN.
func (w *World) Site(name string, tenants ...string) Site {
	w.last = Site{Name: name, V4: w.last.V4.Next(), V6: w.last.V6.Next()}
	for _, each := range append([]string{name}, tenants...) {
		w.DNS.Set(each, w.last.V4, w.last.V6)
	}
	return w.last
}

func newWorld(l *Lab) *World {
	l.t.Helper()
	w := &World{
		lab: l, Web: newWeb(), DNS: newDNS(l),
		last: Site{V4: netip.MustParseAddr("198.18.0.0"), V6: netip.MustParseAddr("2001:db8:1::")},
	}
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		w.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	l.own(w.namespace, err)
	return w
}

// connect joins the world to the host and starts its servers.
func (w *World) connect() {
	l := w.lab
	l.t.Helper()
	l.Outside.Run("ip", "-batch", l.Write(".host.ip", fmt.Sprintf(hostSetup, w.Namespace()))).OK()
	l.t.Cleanup(func() { l.Outside.Run("ip", "link", "delete", "eth0").OK() })
	var setup strings.Builder
	setup.WriteString(worldSetup)
	for prefix := range strings.FieldsSeq(worldRanges) {
		fmt.Fprintf(&setup, "route add local %s dev lo\n", prefix)
	}
	w.Run("ip", "-batch", l.Write(".world.ip", setup.String())).OK()
	w.Sysctl("ipv6/ip_nonlocal_bind", "1")
	w.Sysctl("ipv4/tcp_fastopen", "1539") // Data in a SYN, with no cookie, on every listener.
	w.DNS.Serve(w.Listen("tcp", ":53"), w.ListenPacket("udp4", ":53"), w.ListenPacket("udp6", ":53"))
	w.ServeWeb(80)
	w.ServeTLS(443)
}

// Namespace returns a path to the world's network namespace, for nsenter and ip.
func (w *World) Namespace() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), w.namespace.Fd())
}

// Do calls f in the world's network namespace, where the sockets that it opens
// stay. Goroutines that f starts are back on the host.
func (w *World) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(w.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// onSpareThread lets f change its thread's network namespace.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		host, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			result <- err
			return
		}
		defer host.Close()
		err = f()
		// The thread may be the main one, which /proc/PID/ns shows, so put it back.
		if unix.Setns(int(host.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// Listen opens a listener in the world, until the lab ends. It records nothing.
func (w *World) Listen(network, address string) (listener net.Listener) {
	w.lab.t.Helper()
	err := w.Do(func() (err error) {
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		listener, err = config.Listen(context.Background(), network, address)
		return err
	})
	w.lab.own(listener, err)
	return listener
}

// ListenPacket opens a packet socket in the world, until the lab ends. It records nothing.
func (w *World) ListenPacket(network, address string) (conn net.PacketConn) {
	w.lab.t.Helper()
	err := w.Do(func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	w.lab.own(conn, err)
	return conn
}

// Dial connects from the world's address from to an address of the host.
func (w *World) Dial(from netip.Addr, address string, timeout time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: timeout, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))}
	err = w.Do(func() (err error) {
		conn, err = dialer.Dial("tcp", address)
		return err
	})
	return w.lab.bound(conn, err)
}

// bound keeps a new connection from outlasting the lab or hanging a test.
func (l *Lab) bound(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	l.own(conn, nil)
	return conn, conn.SetDeadline(time.Now().Add(Patience))
}

// Start starts a command, such as a real server, in the world.
func (w *World) Start(args ...string) *Process {
	w.lab.t.Helper()
	return w.lab.Outside.Start(append([]string{"nsenter", "--net=" + w.Namespace()}, args...)...)
}

// Run runs a command in the world to its end.
func (w *World) Run(args ...string) Result {
	w.lab.t.Helper()
	return w.Start(args...).Wait()
}
