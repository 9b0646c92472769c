//go:build linux

// Package gateway is where a guard's lookups and relayed connections reach its daemon: a loopback
// port in each network namespace that the agent uses. It holds no rule. Each verdict comes from
// the guard's policy as it stands at that moment.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

const (
	// maxGateways bounds what an agent that makes namespaces without end can cost.
	maxGateways = 256
	// drainTime is how long a handover waits for the lookups in hand. New ones wait that long too.
	drainTime = 250 * time.Millisecond
)

// Guard is what gateways need of their guard. No method may wait for a change of policy.
type Guard interface {
	// Policy returns the policy as it stands now.
	Policy() *policy.Policy
	// Report makes an event of a decision.
	Report(policy.Target, policy.Decision, loader.Process)
	// Watched reports whether anyone follows allowed connections.
	Watched() bool
	// Ask puts a request to a person. With the verdict Ask, settled is closed when it is time to ask again.
	Ask(policy.Target, loader.Process) (verdict policy.Verdict, settled <-chan struct{})
	// HasAsked reports whether a name has had a question lately.
	HasAsked(name string) bool
	// Grant lets a name reach addresses for ttl and dns.GrantGrace more.
	Grant(name string, addrs []netip.Addr, ttl time.Duration) error
	// Opens reports whether a name that opens this TCP port has resolved to the address.
	Opens(netip.AddrPort) bool
	// Has reports whether a name has resolved to the address, and Addresses lists its newest ones.
	Has(name string, addr netip.Addr) bool
	Addresses(name string) []netip.Addr
	// Inspection returns what requests are read with.
	Inspection() *Inspection
	// Judge returns what decides on the requests of a user's processes.
	Judge(uid uint32) *provider.Judge
	// Publish records an event that is more than a decision.
	Publish(event.Event)
	// Warn logs a failure that leaves the guard shut. It ignores nil.
	Warn(error)
}

// Options says whom a Set serves.
type Options struct {
	Guard  Guard
	Kernel *loader.Guard
	// Tag is the priority by which the kernel knows the daemon's sockets.
	Tag uint32
	DNS dns.Options
	// Inherited holds the listeners that an earlier daemon released. The Set closes them.
	Inherited []*os.File
}

// Successor decides for the connections of a Set that has been released.
type Successor func(context.Context, control.Relayed) policy.Decision

// Set is the gateways of one guard. They share one DNS filter and one relay, with their limits.
type Set struct {
	guard     Guard
	kernel    *loader.Guard
	tag       uint32
	homeInode uint64
	filter    *dns.Filter
	relay     relay.Relay
	expansion searchExpansions
	successor atomic.Pointer[Successor]
	trusting  [256]atomic.Uint32 // see trustSlot

	// opening is held while a gateway opens or closes, which can be slow. No reader takes it.
	opening   sync.Mutex
	closed    bool
	filtering bool                  // AdmitOnlyTheGuard has been called
	earlier   map[uint64]uint16     // the ports of the daemon before, by the namespace's cookie
	inherited map[uint64][]*os.File // its listeners, likewise

	mu      sync.Mutex
	byInode map[uint64]*Gateway
}

// NewSet returns a Set that serves no namespace yet.
func NewSet(o Options) (*Set, error) {
	s := &Set{guard: o.Guard, kernel: o.Kernel, tag: o.Tag, byInode: map[uint64]*Gateway{}, inherited: byNamespace(o.Inherited)}
	s.filter = dns.New(&Gateway{set: s}, o.DNS)
	home, err := netns.Home()
	if err == nil {
		s.homeInode = home.Inode
		s.earlier, err = o.Kernel.DaemonPorts()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// All returns the gateways.
func (s *Set) All() []*Gateway {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byInode))
}

// Home returns the gateway in the daemon's own namespace, or nil.
func (s *Set) Home() *Gateway { return s.at(s.homeInode) }

func (s *Set) at(inode uint64) *Gateway {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byInode[inode]
}

// In returns the gateway of the namespace with that cookie, or nil. A socket that is older than
// the guard may have no cookie on record, and is looked for at home.
func (s *Set) In(cookie uint64) *Gateway {
	if cookie == 0 {
		return s.Home()
	}
	for _, g := range s.All() {
		if g.ns.Cookie == cookie {
			return g
		}
	}
	return nil
}

// ServeHome opens the gateway of the daemon's own namespace.
func (s *Set) ServeHome() error {
	ns, err := netns.Home()
	if err != nil {
		return err
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	return s.open(ns, nil)
}

// Serve opens a gateway in a process's network namespace if that has at least the given reach. It
// reports whether the process is now in a served namespace other than the daemon's.
func (s *Set) Serve(pid int, least netns.Reach) (served bool, _ error) {
	inode, err := netns.InodeOf(pid)
	if err != nil || inode == s.homeInode {
		return false, nil // the process has ended
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if served = s.at(inode) != nil; served || s.closed || len(s.All()) >= maxGateways {
		return served, nil
	}
	// In this order, a process that ends meanwhile fails netns.Of, and its container is not served
	// as if it were none.
	siblings := container.Siblings(pid)
	ns, err := netns.Of(pid)
	if err != nil {
		return false, nil // the process has ended
	}
	if ns.Inode != inode || least > netns.Isolated && ns.Reach() < least {
		ns.Close()
		return false, nil
	}
	if err := s.open(ns, siblings); err != nil {
		return false, fmt.Errorf("lookups will fail in the network namespace of process %d: %w", pid, err)
	}
	return true, nil
}

// open takes ownership of ns. The caller holds s.opening.
func (s *Set) open(ns *netns.Namespace, siblings func(string) []netip.Addr) error {
	g := newGateway(s, ns, siblings)
	inherited := s.inherited[ns.Cookie]
	delete(s.inherited, ns.Cookie)
	err := g.start(inherited, s.earlier[ns.Cookie])
	if err == nil && s.filtering {
		err = g.admitOnlyTheGuard()
	}
	if err != nil {
		g.close()
		return err
	}
	delete(s.earlier, ns.Cookie)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byInode[ns.Inode] = g
	return nil
}

// AdmitOnlyTheGuard has the gateways drop the datagrams of other local processes, which could learn
// from cached answers what the agent has looked up. The guard's hooks must be attached.
func (s *Set) AdmitOnlyTheGuard() (err error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.filtering = true
	for _, g := range s.All() {
		err = errors.Join(err, g.admitOnlyTheGuard())
	}
	return err
}

// Follow serves each of the cgroup's namespaces that has a network, and closes the gateways of
// those that have emptied. An agent's own sandbox makes an isolated one for every command.
func (s *Set) Follow(processes func() ([]int, error)) error {
	served := s.All() // before the listing, which would miss a namespace that is served meanwhile
	pids, err := processes()
	if err != nil {
		return err
	}
	inhabited := map[uint64]bool{s.homeInode: true}
	for _, pid := range pids {
		if inode, statErr := netns.InodeOf(pid); statErr == nil && !inhabited[inode] {
			inhabited[inode] = true
			_, serveErr := s.Serve(pid, netns.Linked)
			err = errors.Join(err, serveErr)
		}
	}
	// Under s.opening, a namespace that is entered again at once is served after it is forgotten.
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.closed {
		return err
	}
	for _, g := range served {
		if !inhabited[g.ns.Inode] && s.at(g.ns.Inode) == g {
			s.mu.Lock()
			delete(s.byInode, g.ns.Inode)
			s.mu.Unlock()
			g.close()
			err = errors.Join(err, s.kernel.ForgetNamespace(g.ns.Cookie))
		}
	}
	for cookie := range s.earlier {
		err = errors.Join(err, s.kernel.ForgetNamespace(cookie))
	}
	s.dropInherited()
	return err
}

func (s *Set) dropInherited() {
	for _, files := range s.inherited {
		closeAll(files)
	}
	s.earlier, s.inherited = nil, nil
}
