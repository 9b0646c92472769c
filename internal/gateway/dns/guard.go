// Package dns is the daemon's DNS filter. It answers every query of a guarded
// cgroup, and sends upstream only the name and type of those that a Guard lets
// through. It knows no policy.
package dns

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// Query is one lookup, as a Guard sees it.
type Query struct {
	// Name is in lower case, with no trailing dot. A byte that no host name
	// has, a dot within a label included, is written \DDD; the root is ".".
	Name string
	// Hop is set when the client asked for a CNAME hop of Name.
	Hop string
	// Bare is Name less the longest search suffix, if it has one.
	Bare string
	Type uint16
	// Client is zero for lookups made ahead.
	Client    netip.AddrPort
	TCP       bool
	Namespace uint64
}

// Action is what to do with a query.
type Action int

const (
	// Refuse answers NXDOMAIN with the extended error "Blocked".
	Refuse Action = iota
	// Resolve answers the query, and lets the cache answer its repeats.
	Resolve
	// ResolveOnce answers with TTL 0, and has the next query judged again.
	ResolveOnce
	// Hold keeps the client waiting until Ruling.Wait is closed.
	Hold
	// Stranger answers REFUSED: the query is not from the guarded cgroup.
	Stranger
)

// Ruling is a Guard's decision on a query.
type Ruling struct {
	Action Action
	// Wait is closed when a held query is to be judged again.
	Wait <-chan struct{}
}

// Guard decides for a Filter. Its methods are called concurrently, with no
// lock held, and must not block.
type Guard interface {
	// Judge is called for every query that the cache does not answer, and
	// reports its own events. When it refuses a query that has a Hop, the hop
	// is judged next as a name in its own right.
	Judge(q Query) Ruling
	// Grant lets q.Name reach those of addrs that the policy allows, for ttl
	// and ten minutes more, and returns them. Only they go in the reply, and an
	// error is SERVFAIL. It is also offered names that Judge has not seen (hops,
	// hosts-file entries and lookups made ahead), so it must check the name.
	Grant(q Query, addrs []netip.Addr, ttl time.Duration) (kept []netip.Addr, err error)
}

// Options says where a Filter finds its answers.
type Options struct {
	// Namespace is copied into every Query.
	Namespace uint64
	// Etc is the folder of resolv.conf and hosts; "" is /etc.
	Etc string
	// Dial connects to an upstream server; nil is a plain dial.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Local gives the addresses of names that are answered without Judge or the
	// upstream, but still pass through Grant: a container's siblings. Other
	// queries wait while it runs. It may be nil.
	Local func(name string) []netip.Addr
}
