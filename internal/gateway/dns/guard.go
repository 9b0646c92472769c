// Package dns is the daemon's DNS filter. It answers every query of a guarded
// cgroup, and sends upstream only the name and type of those that a Guard lets
// through. It knows no policy.
package dns

import (
	"net/netip"
	"sync/atomic"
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
	Client netip.AddrPort
	TCP    bool
	// Again marks a second look at a query that has passed. It makes no event and asks nobody.
	Again bool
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
	// Tell answers with Options.Texts, and asks no other server.
	Tell
)

// Ruling is a Guard's decision on a query.
type Ruling struct {
	Action Action
	// Wait is closed when a held query is to be judged again.
	Wait <-chan struct{}
	// Until is when the ruling lapses, on the boot clock, or zero. No reply is cached past it.
	Until time.Duration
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
	// Etc is the folder of resolv.conf and hosts; "" is /etc.
	Etc string
	// Search holds search domains that clients use besides those of resolv.conf.
	Search []string
	// Texts gives the TXT records for the ruling Tell.
	Texts func() []string
}

// Site is one place from which queries come: a network namespace. All the sites of a Filter share
// its cache and its limits, so an agent gains nothing by making more.
type Site struct {
	Guard Guard
	// Local gives the addresses of names that are answered without Judge or the
	// upstream, but still pass through Grant: a container's siblings. The site's
	// other queries wait while it runs. It may be nil.
	Local func(name string) []netip.Addr
	// Isolated reports whether the site has no way out, and so gets no answers. It may be nil.
	Isolated func() bool
	// Observer, while it is set, sees every query, those that the cache answers too.
	Observer atomic.Pointer[func(Query)]
}
