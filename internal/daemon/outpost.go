//go:build linux

package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

const (
	dnsPort = 53
	// maxHandled leaves a burst of connections in the kernel's queue. It is more than the relay
	// and the DNS filter keep together, so they always make room by ending older ones.
	maxHandled = 1024 + 256 + 32
)

// outpost is the daemon's presence in one network namespace: a loopback port, to which the kernel
// sends that namespace's lookups and relayed connections.
type outpost struct {
	daemon    *Daemon
	ns        *netns.Namespace
	siblings  func(name string) []netip.Addr // nil outside a container
	filter    *dns.Filter
	destroyer sockets.Destroyer
	routed    atomic.Bool // the namespace has a route out; it is never unset
	streams   sync.Map    // the *loader.Client of each TCP connection that carries lookups, by source

	handling chan struct{} // a token for each accepted connection
	closers  []io.Closer
	serving  sync.WaitGroup
}

// newOutpost takes ownership of ns. The outpost answers nothing until start.
func (d *Daemon) newOutpost(ns *netns.Namespace, siblings func(string) []netip.Addr) *outpost {
	o := &outpost{daemon: d, ns: ns, siblings: siblings, handling: make(chan struct{}, maxHandled)}
	// Even a container's lookups use this machine's settings: the agent can write the container's.
	options := dns.Options{Namespace: ns.Cookie, Local: siblings}
	if d.outposts.home != nil {
		options.Dial = d.outposts.lookups.dial
	}
	o.filter = dns.New(o, options)
	return o
}

// start listens, on the port of an earlier daemon if it can, since clients keep sockets open.
func (o *outpost) start(earlier uint16) (err error) {
	if o.destroyer, err = sockets.NewDestroyer(o.ns); err != nil {
		return err
	}
	o.closers = append(o.closers, o.destroyer)
	if err := o.followAddresses(); err != nil {
		return err
	}
	for _, port := range candidatePorts(earlier) {
		if err = o.ns.Do(func() error { return o.listen(port) }); err == nil {
			return o.daemon.kernel.SetDaemonPort(o.ns.Cookie, port)
		}
	}
	return fmt.Errorf("listen on loopback for the agent's lookups: %w", err)
}

// candidatePorts starts with unassigned ports that only root can bind, so that nobody takes one
// while the daemon is down. The hooks check who listens in any case.
func candidatePorts(earlier uint16) []uint16 {
	var ports []uint16
	for _, unassigned := range [][2]uint16{{781, 799}, {811, 827}, {834, 846}, {863, 872}, {874, 885}, {914, 952}, {955, 988}} {
		for port := unassigned[0]; port <= unassigned[1]; port++ {
			ports = append(ports, port)
		}
	}
	rand.Shuffle(len(ports), func(i, j int) { ports[i], ports[j] = ports[j], ports[i] })
	for range 64 {
		ports = append(ports, 61000+uint16(rand.N(4000)))
	}
	if earlier != 0 {
		return append([]uint16{earlier}, ports...)
	}
	return ports
}

// listen opens one port for UDP and TCP in both families, or none of them.
func (o *outpost) listen(port uint16) error {
	config := net.ListenConfig{KeepAlive: -1, Control: o.tag}
	config.SetMultipathTCP(false)
	var opened []io.Closer
	for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		at := netip.AddrPortFrom(addr, port).String()
		packets, err := config.ListenPacket(context.Background(), "udp", at)
		if addr.Is6() && (errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL)) {
			break // no IPv6 here
		} else if err != nil {
			return errors.Join(err, closeAll(opened))
		}
		opened = append(opened, packets)
		streams, err := config.Listen(context.Background(), "tcp", at)
		if err != nil {
			return errors.Join(err, closeAll(opened))
		}
		opened = append(opened, streams)
	}
	for _, socket := range opened {
		switch socket := socket.(type) {
		case *net.UDPConn:
			o.serving.Go(func() { o.filter.ServeUDP(socket) })
		case *net.TCPListener:
			o.serving.Go(func() { o.accept(socket) })
		}
	}
	o.closers = append(o.closers, opened...)
	return nil
}

// tag marks a socket as this daemon's, and lets it bind before a new container's loopback is up.
func (o *outpost) tag(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, int(int32(o.daemon.identity.Tag))),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1),
		)
	})
	return errors.Join(controlErr, err)
}

func (o *outpost) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		source := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		client, known := o.daemon.kernel.Client(o.ns.Cookie, source, policy.TCP)
		switch {
		case !known:
			conn.Close()
		case client.Original.Port() == dnsPort:
			o.handle(func() { o.serveLookups(conn, source, client) })
		default:
			o.handle(func() { o.daemon.relay.Serve(conn, o.origin(client)) })
		}
	}
}

// handle serves a connection in the background, once there is room for it.
func (o *outpost) handle(serve func()) {
	o.handling <- struct{}{}
	go func() {
		defer func() { <-o.handling }()
		serve()
	}()
}

// maxContainerAddresses leaves the daemon's own namespace room in the kernel's table.
const maxContainerAddresses = 64

func (o *outpost) followAddresses() error {
	watch, err := o.ns.WatchAddresses()
	if err != nil {
		return err
	}
	o.closers = append(o.closers, watch)
	update := func() error {
		addrs, err := o.ns.Addresses()
		if err != nil {
			return err
		}
		if addrs = slices.DeleteFunc(addrs, policy.InFloor); o != o.daemon.outposts.home {
			addrs = addrs[:min(len(addrs), maxContainerAddresses)]
		}
		return o.daemon.kernel.SetLocalAddresses(o.ns.Cookie, addrs)
	}
	o.daemon.warn(update())
	o.serving.Go(func() {
		for watch.Wait() {
			o.daemon.warn(update())
		}
	})
	return nil
}

func (o *outpost) hasRouteOut() bool {
	if !o.routed.Load() && o.ns.Reach() == netns.Routed {
		o.routed.Store(true)
	}
	return o.routed.Load()
}

func (o *outpost) close() {
	_ = closeAll(o.closers)
	o.filter.Close()
	o.serving.Wait()
	o.ns.Close()
}

func closeAll(closers []io.Closer) (err error) {
	for _, closer := range closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}

func (o *outpost) serveLookups(conn *net.TCPConn, source netip.AddrPort, client loader.Client) {
	source = netip.AddrPortFrom(source.Addr().Unmap(), source.Port())
	o.streams.Store(source, &client)
	defer o.streams.CompareAndDelete(source, &client)
	o.filter.ServeTCP(conn)
}
