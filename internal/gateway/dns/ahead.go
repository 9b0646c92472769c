package dns

import (
	"context"
	"slices"
	"time"

	miekg "github.com/miekg/dns"
	"golang.org/x/sync/semaphore"
)

const (
	// maxAhead names are resolved ahead, at most one every aheadPace and
	// aheadWorkers at a time. The rest are resolved when they are asked for.
	maxAhead     = 1000
	aheadPace    = 10 * time.Millisecond
	aheadWorkers = 16
	// renewEvery leaves time for several retries before a grant lapses.
	renewEvery = GrantGrace / 2
	// firstRetry doubles with each failure, up to renewEvery.
	firstRetry = 2 * time.Second
)

// offerHosts offers every hosts-file entry to Grant, and returns when to do so again.
func (f *Filter) offerHosts(s *system) (due time.Duration) {
	now, wait := f.timing.now(), renewEvery
	for name, addrs := range s.hosts {
		q := s.about(Query{Type: miekg.TypeA}, name, "")
		if _, err := f.guard.Grant(q, slices.Clone(addrs), 0); err != nil {
			wait = firstRetry
		}
	}
	return now + wait
}

// keepHosts keeps the hosts file granted: programs read it without a query.
func (f *Filter) keepHosts(ctx context.Context, offered *system, due time.Duration) {
	for sleep(ctx, f.timing.tick) {
		if s := f.reread(); s != offered || due <= f.timing.now() {
			offered, due = s, f.offerHosts(s)
		}
	}
}

// aheadName is a name whose grants are kept alive.
type aheadName struct {
	name       string
	due, retry time.Duration
	under      *system // at its last lookup
}

func aheadNames(names []string) []*aheadName {
	var ahead []*aheadName
	for _, name := range names[:min(len(names), maxAhead)] {
		if isHostName(name) && !isLocalhost(name) {
			ahead = append(ahead, &aheadName{name: name})
		}
	}
	return ahead
}

// keepAhead resolves each name when it is due, or when the network has changed.
// Deadlines are on the boot clock and polled, as timers stop in a suspend.
func (f *Filter) keepAhead(ctx context.Context, names []*aheadName) {
	workers := semaphore.NewWeighted(aheadWorkers)
	for {
		for _, n := range names {
			s := f.files.current.Load()
			if n.under == s && f.timing.now() < n.due {
				continue
			}
			// Pausing first keeps the pace however often Reset starts this anew.
			if !sleep(ctx, aheadPace) || workers.Acquire(ctx, 1) != nil {
				return
			}
			f.busy.Go(func() {
				defer workers.Release(1)
				n.schedule(s, f.resolveAhead(ctx, s, n.name), f.timing.now())
			})
		}
		if workers.Acquire(ctx, aheadWorkers) != nil || !sleep(ctx, f.timing.tick) {
			return
		}
		workers.Release(aheadWorkers)
	}
}

func (n *aheadName) schedule(s *system, resolved bool, now time.Duration) {
	n.under = s
	if resolved {
		n.due, n.retry = now+renewEvery, 0
		return
	}
	n.retry = min(max(2*n.retry, firstRetry), renewEvery)
	n.due = now + n.retry
}

// resolveAhead grants name's addresses. It caches no reply, as nothing was judged.
func (f *Filter) resolveAhead(ctx context.Context, s *system, name string) (resolved bool) {
	if len(s.hosts[name]) > 0 {
		return true
	}
	found, faulty := false, false
	for _, qtype := range []uint16{miekg.TypeA, miekg.TypeAAAA} {
		l := &lookup{guard: f.guard, name: name, system: s, query: s.about(Query{Type: qtype}, name, "")}
		a, err := f.find(ctx, l, f.timing.lookup)
		if err == nil && ctx.Err() == nil {
			found = found || len(a.addrs) > 0
			_, err = f.grant(l, a, f.timing.now())
		}
		faulty = faulty || err != nil
	}
	return found && !faulty
}

// sleep reports whether ctx is still live after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
