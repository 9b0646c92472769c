package relay

import (
	"sync"
	"sync/atomic"
	"time"
)

// Buffers are declared as they are taken. What cannot be seen, such as a stack, has a measured cost.
const (
	// linkCost is for a connection's structures, and the stack of the goroutine that reads it.
	linkCost = 8 << 10
	// attemptCost is for the goroutine that dials one address.
	attemptCost = 8 << 10
	// tlsCost is what TLS adds to those, without its buffers.
	tlsCost = 11 << 10
	// uploadCost is for the goroutine that sends the body of an HTTP/2 request.
	uploadCost = 6 << 10
	// fieldCost is for an element of a list of header fields, without its text.
	fieldCost = 32
)

// account is the part of the relay's budget that one link holds. A nil *account ignores Hold.
type account struct {
	relay  *Relay
	parent *account    // if set, this account is a part of that one
	ending atomic.Bool // the link has been reset or closed

	mu     sync.Mutex
	held   int
	floor  int // what the account counts as, at the least
	closed bool
}

// Hold declares bytes that are taken, or with a negative number given back. It never waits.
func (a *account) Hold(bytes int) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.set(a.held+bytes, a.floor)
	}
}

// setAside keeps room for what the account is about to hold. Zero ends that.
func (a *account) setAside(bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.set(a.held, bytes)
}

func (a *account) set(held, floor int) {
	if a.closed {
		return
	}
	change := max(held, floor) - max(a.held, a.floor)
	if a.held, a.floor = held, floor; a.parent != nil {
		a.parent.Hold(change)
	} else {
		a.relay.spend(change)
	}
}

// raise declares memory that does not shrink again: the part of bytes that is above peak.
func (a *account) raise(peak *int, bytes int) {
	if bytes > *peak {
		a.Hold(bytes - *peak)
		*peak = bytes
	}
}

func (a *account) holding() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held
}

// mustPause reports whether reading more would take memory that the relay does not have.
func (a *account) mustPause() bool { return a.relay.isOverspent() && !a.ending.Load() }

// Pause waits for the relay to make room.
func (a *account) Pause() {
	for a.mustPause() {
		time.Sleep(budgetPoll)
	}
}

// holdWhenFree is Hold for memory that a response can wait for, while others finish and free theirs.
// It goes near the hard budget only after a first wait, and reports false after a second.
func (a *account) holdWhenFree(bytes int) bool {
	for _, limit := range []int{(softBudget + hardBudget) / 2, hardBudget} {
		for since := clock(); clock()-since < stalledPatience && !a.ending.Load(); time.Sleep(budgetPoll) {
			if a.holdWithin(limit, bytes) {
				return true
			}
		}
	}
	return false
}

func (a *account) holdWithin(limit, bytes int) bool {
	budget := &a.relay.budget
	budget.claiming.Lock()
	defer budget.claiming.Unlock()
	fits := int(budget.spent.Load())+bytes <= limit
	if fits {
		a.Hold(bytes)
	}
	return fits
}

// settle gives back all that is held, and ignores what is declared later.
func (a *account) settle() {
	a.ending.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.set(0, 0)
	a.closed = true
}
