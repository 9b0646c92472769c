package dns

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/host/boottime"
)

const (
	// GrantGrace is how long a grant outlasts the TTL given to Guard.Grant.
	GrantGrace = 10 * time.Minute
	// maxTTL is below GrantGrace, so an answer ends before its grant even if a
	// later answer with TTL 0 has rewritten that grant's deadline.
	maxTTL = 5 * time.Minute
	// maxNegativeTTL is short, so that a name that has just been made is found.
	maxNegativeTTL = 30 * time.Second
)

// timing is the clock and the waits, which tests replace.
type timing struct {
	now func() time.Duration
	// lookup and hold end before the 5 s after which most resolvers give up.
	lookup, hold time.Duration
	// stagger is how long a server has to itself before the next is asked too.
	stagger time.Duration
	// idle is how long a TCP client may stay silent, or leave a reply unread.
	idle time.Duration
	// tick is how often background work looks for something that is due.
	tick time.Duration
}

// Filter answers the DNS queries of one guard.
type Filter struct {
	guard   Guard
	options Options
	timing  timing

	cache    *cache
	files    files
	flights  flights
	streams  streams
	attempts attempts
	listed   atomic.Pointer[nameSet]
	// heldUDP is apart from heldTCP, so that a flood of datagrams cannot
	// displace the clients that came back to wait.
	heldUDP, heldTCP quota

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	// reading ends first, at Drain.
	reading     context.Context
	stopReading context.CancelFunc

	mu       sync.Mutex // orders busy.Add before Close's Wait, and guards stopKeep
	busy     sync.WaitGroup
	stopKeep context.CancelFunc // ends the background work of the last Reset
}

// New returns a filter that asks guard about the names that it resolves ahead. It starts nothing and reads nothing.
func New(guard Guard, o Options) *Filter {
	o.Etc = cmp.Or(o.Etc, "/etc")
	f := &Filter{
		guard:   guard,
		options: o,
		timing: timing{
			now:     boottime.Now,
			lookup:  4 * time.Second,
			hold:    3 * time.Second,
			stagger: time.Second,
			idle:    10 * time.Second,
			tick:    time.Second,
		},
		cache:    newCache(),
		stopKeep: func() {},
	}
	f.listed.Store(newNameSet(nil))
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.reading, f.stopReading = context.WithCancel(f.ctx)
	return f
}

// Reset is called when the policy has changed or grants were evicted: nothing
// is served again without Judge and Grant. It offers every hosts-file entry to
// Grant before it returns. In the background it resolves ahead, the exact names
// of the policy, and keeps all those grants alive.
func (f *Filter) Reset(ahead []string) {
	if !f.enter() {
		return
	}
	defer f.busy.Done()
	f.listed.Store(newNameSet(ahead))
	f.cache.flush()

	ctx, cancel := context.WithCancel(f.ctx)
	f.mu.Lock()
	f.stopKeep()
	f.stopKeep = cancel
	f.mu.Unlock()

	offered := f.reread()
	due := f.offerHosts(offered)
	f.busy.Go(func() { f.keepHosts(ctx, offered, due) })
	if names := aheadNames(ahead); len(names) > 0 {
		f.busy.Go(func() { f.keepAhead(ctx, names) })
	}
}

// Drain leaves further datagrams in their sockets, for another Filter to read, and waits at most
// limit for the queries in hand to be answered.
func (f *Filter) Drain(limit time.Duration) {
	f.stopReading()
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		if time.Sleep(time.Millisecond); f.flights.isIdle() && f.streams.isIdle() {
			return
		}
	}
}

// Search returns the search suffixes, each with a leading dot.
func (f *Filter) Search() []string { return f.files.current.Load().search }

// Hosts returns the entries of the hosts file, which the caller must not change.
func (f *Filter) Hosts() map[string][]netip.Addr { return f.reread().hosts }

// HadNoRecords reports whether a query for name has just had an empty answer, after which a
// resolver goes on to its search list.
func (f *Filter) HadNoRecords(name string, qtype uint16) bool {
	if addrs := f.files.current.Load().hosts[name]; len(addrs) > 0 && isAddress(qtype) {
		return len(fixedAnswer(name, qtype, addrs).addrs) == 0
	}
	return !isOrdinary(qtype) || f.cache.hadNoRecords(newQuestion(name, qtype), f.timing.now())
}

// Close abandons all lookups and ends ServeUDP and ServeTCP. Once it has
// returned the Guard is not called again, so the Guard must not call it.
func (f *Filter) Close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.busy.Wait()
}

// enter makes Close wait for the caller's f.busy.Done, unless it is too late.
func (f *Filter) enter() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return false
	}
	f.busy.Add(1)
	return true
}

// quota counts the uses of something bounded.
type quota struct{ used atomic.Int64 }

func (q *quota) take(n, limit int) bool {
	if q.used.Add(int64(n)) > int64(limit) {
		q.give(n)
		return false
	}
	return true
}

func (q *quota) give(n int) { q.used.Add(-int64(n)) }
