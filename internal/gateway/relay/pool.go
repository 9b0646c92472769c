package relay

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxIdle is how many server connections wait for another client.
	maxIdle = 128
	// idleTimeout is short, so that a connection is not kept past what a firewall remembers.
	idleTimeout = 30 * time.Second
)

// poolKey says which clients a server connection may serve.
type poolKey struct {
	route any
	host  Request
	dest  netip.Addr // for plain HTTP, where the client chooses the address
	http2 bool       // it is a multiplexer
}

// upstream is a link or a multiplexer.
type upstream interface {
	size() int // in connections
	close()
}

// pool keeps the server connections of clients that have gone. The zero value is ready for use.
type pool struct {
	mu     sync.Mutex
	idle   []*idleUpstream // oldest first
	size   int
	closed bool
}

type idleUpstream struct {
	upstream
	key    poolKey
	size   int
	expiry *time.Timer
}

// put makes room at the cost of the oldest.
func (p *pool) put(key poolKey, u upstream) {
	entry := &idleUpstream{upstream: u, key: key, size: u.size()}
	p.mu.Lock()
	p.idle, p.size = append(p.idle, entry), p.size+entry.size
	entry.expiry = time.AfterFunc(idleTimeout, func() { p.drop(func(e *idleUpstream) bool { return e == entry }) })
	p.mu.Unlock()
	p.drop(func(*idleUpstream) bool { return p.size > maxIdle || p.closed })
}

// take returns the newest connection for key, or nil.
func (p *pool) take(key poolKey) upstream {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, entry := range slices.Backward(p.idle) {
		if entry.key == key {
			p.idle, p.size = slices.Delete(p.idle, i, i+1), p.size-entry.size
			entry.expiry.Stop()
			return entry.upstream
		}
	}
	return nil
}

// drop closes the connections that are unwanted. It calls that function with p locked.
func (p *pool) drop(unwanted func(*idleUpstream) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(entry *idleUpstream) bool {
		if !unwanted(entry) {
			return false
		}
		p.size -= entry.size
		entry.expiry.Stop()
		entry.close()
		return true
	})
}

func (p *pool) empty() { p.drop(func(*idleUpstream) bool { return true }) }

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.empty()
}
