//go:build linux

package guard

import (
	"context"
	"sync"
	"time"
)

// restFactor keeps a periodic chore that an agent has made long to a fifth of one processor.
const restFactor = 4

// chore is work that may be slow. It runs on a goroutine of its own, one run at a time, and any
// number of requests that come during a run are served by one more.
type chore struct {
	ctx   context.Context // no run starts once it has ended
	do    func()
	every time.Duration // zero if it runs only on request
	paced bool          // a run that is requested during another waits for that one's rest

	mu      sync.Mutex
	running chan struct{} // closed when the goroutine has no run left; nil if there is none
	next    chan struct{} // closed when the run that has been requested ends
	rested  time.Time     // before it, no periodic run starts
}

// request returns a channel that is closed when a run that starts after the call has ended.
func (c *chore) request() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = make(chan struct{})
	}
	if c.running == nil {
		c.running = make(chan struct{})
		go c.work()
	}
	return c.next
}

func (c *chore) work() {
	for done := c.take(0); done != nil; {
		if c.paced {
			c.awaitRested()
		}
		started := time.Now()
		if c.ctx.Err() == nil {
			c.do()
		}
		close(done)
		done = c.take(time.Since(started))
	}
}

func (c *chore) awaitRested() {
	c.mu.Lock()
	rested := c.rested
	c.mu.Unlock()
	awaitAtMost(c.ctx.Done(), time.Until(rested))
}

// take returns the request that waits, or ends the goroutine's turn.
func (c *chore) take(lastRun time.Duration) (done chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rested = time.Now().Add(max(c.every-tick/2, restFactor*lastRun))
	if done, c.next = c.next, nil; done == nil {
		close(c.running)
		c.running = nil
	}
	return done
}

func (c *chore) requestIfDue() {
	c.mu.Lock()
	due := c.every > 0 && c.running == nil && time.Now().After(c.rested)
	c.mu.Unlock()
	if due {
		c.request()
	}
}

// wait returns when no run is under way.
func (c *chore) wait() {
	c.mu.Lock()
	running := c.running
	c.mu.Unlock()
	if running != nil {
		<-running
	}
}
