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
	http2 bool       // the server was offered HTTP/2
}

// pool keeps the server connections of clients that have gone. The zero value is ready for use.
type pool struct {
	mu     sync.Mutex
	idle   []idleLink // oldest first
	expiry *time.Timer
	closed bool
}

type idleLink struct {
	*link
	key   poolKey
	since time.Time
}

// put makes room at the cost of the oldest.
func (p *pool) put(key poolKey, server *link) {
	server.meter.Store(nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle = append(p.idle, idleLink{server, key, time.Now()}); p.closed || len(p.idle) > maxIdle {
		p.closeOldest(1)
	} else if p.expiry == nil {
		p.expiry = time.AfterFunc(idleTimeout, p.expire)
	}
}

// take returns the newest connection for key, or nil.
func (p *pool) take(key poolKey) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, entry := range slices.Backward(p.idle) {
		if entry.key == key {
			p.idle = slices.Delete(p.idle, i, i+1)
			return entry.link
		}
	}
	return nil
}

// expire closes the connections whose time is up, and runs again when the next one's is.
func (p *pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.expiry = nil; len(p.idle) > 0; p.closeOldest(1) {
		if left := idleTimeout - time.Since(p.idle[0].since); left > 0 {
			p.expiry = time.AfterFunc(left, p.expire)
			return
		}
	}
}

func (p *pool) closeOldest(n int) {
	for _, entry := range p.idle[:n] {
		entry.close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}

// dropOldest reports false if the pool is empty.
func (p *pool) dropOldest() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := min(1, len(p.idle))
	p.closeOldest(n)
	return n > 0
}

func (p *pool) empty() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeOldest(len(p.idle))
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeOldest(len(p.idle))
	if p.closed = true; p.expiry != nil {
		p.expiry.Stop()
	}
}
