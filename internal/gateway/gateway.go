//go:build linux

package gateway

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

const (
	// maxHandled leaves a burst of connections in the kernel's queue. It is more than the relay
	// and the DNS filter keep together, so they always make room by ending older ones.
	maxHandled = 1024 + 256 + 32
	// maxContainerAddresses leaves the daemon's own namespace room in the kernel's table.
	maxContainerAddresses = 64
)

// Gateway is a guard's presence in one network namespace: a loopback port, to which the kernel
// sends that namespace's lookups and relayed connections.
type Gateway struct {
	set       *Set
	ns        *netns.Namespace
	site      dns.Site
	destroyer sockets.Destroyer
	routed    atomic.Bool // the namespace has had a route out
	streams   sync.Map    // the *loader.Client of each TCP connection that carries lookups, by source

	listeners listeners
	handling  chan struct{} // a token for each accepted connection
	accepting sync.WaitGroup
	closers   []io.Closer
	serving   sync.WaitGroup
}

func newGateway(s *Set, ns *netns.Namespace, siblings func(string) []netip.Addr) *Gateway {
	g := &Gateway{set: s, ns: ns, handling: make(chan struct{}, maxHandled)}
	// Even a container's lookups use this machine's settings: the agent can write the container's.
	g.site.Guard, g.site.Local = g, siblings
	if !g.isHome() {
		g.site.Isolated = g.isIsolated
	}
	return g
}

// Namespace returns the gateway's network namespace.
func (g *Gateway) Namespace() *netns.Namespace { return g.ns }

// Destroy ends a connection in the gateway's namespace.
func (g *Gateway) Destroy(id loader.SocketID) error { return g.destroyer.Destroy(id) }

func (g *Gateway) isHome() bool { return g.ns.Inode == g.set.homeInode }

// isIsolated keeps the gateway from being a way out of a namespace that was made to have none.
func (g *Gateway) isIsolated() bool {
	if !g.routed.Load() && g.ns.Reach() == netns.Routed {
		g.routed.Store(true)
	}
	return !g.routed.Load()
}

// start serves on an earlier daemon's listeners, or else on its port if that is free, since clients
// keep their sockets open.
func (g *Gateway) start(inherited []*os.File, earlierPort uint16) (err error) {
	if g.listeners, err = inherit(inherited); err != nil {
		return err
	}
	if g.destroyer, err = sockets.NewDestroyer(g.ns); err != nil {
		return err
	}
	g.closers = append(g.closers, g.destroyer)
	if err := g.followAddresses(); err != nil {
		return err
	}
	if len(inherited) == 0 {
		if g.listeners, err = listen(g.ns, g.set.tag, earlierPort); err != nil {
			return err
		}
	}
	for _, datagrams := range g.listeners.udp {
		g.serving.Go(func() { g.set.filter.ServeUDP(datagrams, &g.site) })
	}
	for _, listener := range g.listeners.tcp {
		g.accepting.Go(func() { g.accept(listener) })
	}
	return g.set.kernel.SetDaemonPort(g.ns.Cookie, g.listeners.port)
}

func (g *Gateway) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		source := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		client, known := g.set.kernel.Client(g.ns.Cookie, source, policy.TCP)
		switch {
		case !known:
			conn.Close()
		case client.Original.Port() == policy.DNSPort:
			g.handle(func() { g.serveLookups(conn, source, client) })
		default:
			g.handle(func() { g.serveRelayed(conn, client) })
		}
	}
}

// handle serves a connection in the background, once there is room for it.
func (g *Gateway) handle(serve func()) {
	g.handling <- struct{}{}
	go func() {
		defer func() { <-g.handling }()
		serve()
	}()
}

func (g *Gateway) followAddresses() error {
	watch, err := g.ns.WatchAddresses()
	if err != nil {
		return err
	}
	g.closers = append(g.closers, watch)
	update := func() error {
		addrs, err := g.ns.Addresses()
		if err != nil {
			return err
		}
		if addrs = slices.DeleteFunc(addrs, policy.InFloor); !g.isHome() {
			addrs = addrs[:min(len(addrs), maxContainerAddresses)]
		}
		devices, err := g.ns.Devices(maxContainerAddresses)
		return errors.Join(err, g.set.kernel.SetLocalAddresses(g.ns.Cookie, addrs), g.set.kernel.SetDevices(g.ns.Cookie, devices))
	}
	g.set.guard.Warn(update())
	g.serving.Go(func() {
		for watch.Wait() {
			g.set.guard.Warn(update())
		}
	})
	return nil
}

func (g *Gateway) stopAccepting() {
	closeAll(g.listeners.tcp)
	g.accepting.Wait()
}

// stopServing leaves the namespace open, as a relayed connection may still dial from it.
func (g *Gateway) stopServing() {
	g.stopAccepting()
	closeAll(g.listeners.udp)
	closeAll(g.closers)
	g.closers = nil
	g.serving.Wait()
}

func (g *Gateway) close() {
	g.stopServing()
	g.ns.Close()
}

func closeAll[T io.Closer](closers []T) {
	for _, closer := range closers {
		closer.Close()
	}
}
