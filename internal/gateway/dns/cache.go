package dns

import (
	"slices"
	"sync"
	"time"

	miekg "github.com/miekg/dns"
)

const (
	// The bytes of replies and of hops that have not been used yet. Twice as
	// many are kept of those that have, or that belong to listed names.
	newReplyBytes = 1 << 20
	newHopBytes   = 256 << 10
	// maxOwners bounds the grants that one lookup of a shared hop writes.
	maxOwners = 16
)

// owner is an allowed name whose CNAME chain passes through a hop.
type owner struct {
	name  string
	until time.Duration
}

// cache remembers the replies that were judged and granted, and the CNAME hops
// behind them.
type cache struct {
	mu sync.Mutex
	// epoch counts flushes. A reply is stored only in the epoch of its ruling.
	epoch   uint64
	replies *lru[*reply] // by request.key
	// hops survive a flush, as their grants may: the Guard rules on each use.
	hops *lru[[]owner] // by name; newest owner first; a stored slice never changes
}

func newCache() *cache {
	c := &cache{hops: newLRU[[]owner](newHopBytes, 2*newHopBytes)}
	c.flush()
	return c
}

func (c *cache) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.epoch++
	c.replies = newLRU[*reply](newReplyBytes, 2*newReplyBytes)
}

// reply returns the live reply for key, or nil, and the present epoch.
func (c *cache) reply(key []byte, now time.Duration) (*reply, uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.replies.get(key); p != nil && now < p.expires {
		return p, c.epoch
	}
	return nil, c.epoch
}

// searchTime is about the longest that a resolver takes to go through its search list.
const searchTime = 2 * time.Second

func (c *cache) hadNoRecords(key []byte, now time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.replies.peek(string(key))
	return p != nil && len(p.ttlAt) == 0 && now < p.expires+searchTime
}

func (c *cache) currentEpoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// store keeps the reply to l, whose addresses were granted to owners. It does
// not if a flush or a new owner has overtaken it.
func (c *cache) store(l *lookup, p *reply, owners []owner, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range c.hops.peek(l.name) {
		if now < o.until && !hasOwner(owners, o.name) {
			return
		}
	}
	if l.epoch == c.epoch {
		c.replies.put(l.key, p, cap(p.records)+2*cap(p.ttlAt), l.listed)
	}
}

// owners returns the names that hop is a CNAME hop of.
func (c *cache) owners(hop string, now time.Duration) []owner {
	c.mu.Lock()
	defer c.mu.Unlock()
	return without(c.hops.get([]byte(hop)), "", now)
}

// addOwner records that o's chain passes through hop.
func (c *cache) addOwner(hop string, o owner, listed bool, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	owners := without(c.hops.peek(hop), "", now)
	if !hasOwner(owners, o.name) {
		// The addresses in these replies were not granted to the newcomer.
		c.replies.remove(string(newQuestion(hop, miekg.TypeA)))
		c.replies.remove(string(newQuestion(hop, miekg.TypeAAAA)))
	}
	owners = append([]owner{o}, without(owners, o.name, now)...)
	c.setOwners(hop, owners[:min(len(owners), maxOwners)], listed)
}

func (c *cache) dropOwner(hop, name string, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setOwners(hop, without(c.hops.peek(hop), name, now), false)
}

func (c *cache) setOwners(hop string, owners []owner, listed bool) {
	const ownerSize = 24
	size := cap(owners) * ownerSize
	for _, o := range owners {
		size += len(o.name)
	}
	c.hops.put(hop, owners, size, listed)
}

func hasOwner(owners []owner, name string) bool {
	return slices.ContainsFunc(owners, func(o owner) bool { return o.name == name })
}

// without returns a copy of owners that lacks name and those that have lapsed.
func without(owners []owner, name string, now time.Duration) []owner {
	return slices.DeleteFunc(slices.Clone(owners), func(o owner) bool { return o.name == name || o.until <= now })
}
