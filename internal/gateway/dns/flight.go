package dns

import (
	"sync"
	"time"
)

const (
	// maxWorkers and maxQueued bound each lane's lookups: under way, and waiting.
	maxWorkers = 64
	maxQueued  = 1024
	// maxJoined bounds the queries that share another's lookup, in each lane.
	maxJoined = 2048
)

// lookupID is equal for queries that can share one reply.
type lookupID struct {
	key   string // request.key
	epoch uint64 // the cache's, before the ruling
	once  bool
}

// lookup is a question that the Guard has let through.
type lookup struct {
	lookupID
	guard  Guard
	until  time.Duration // Ruling.Until
	name   string        // as asked: query.Hop, if there is one
	query  Query
	system *system
	listed bool
}

// flight is a lookup on its way upstream, and the clients that wait for it.
type flight struct {
	lookup
	deadline time.Duration
	waiting  []*request
}

// lane is a queue of flights, and the workers that exist while it has any.
type lane struct {
	queue           []*flight
	workers, joined int
}

// flights has one lane for the policy's exact names and one for the rest, of
// which an agent can invent any number.
type flights struct {
	mu            sync.Mutex
	byID          map[lookupID]*flight
	listed, other lane
}

func (fs *flights) lane(listed bool) *lane {
	if listed {
		return &fs.listed
	}
	return &fs.other
}

// join has the reply to l sent to r. It returns a reply only if there is no room.
func (f *Filter) join(r *request, l lookup, now time.Duration) *reply {
	fs := &f.flights
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if shared := fs.byID[l.lookupID]; shared != nil {
		in := fs.lane(shared.listed)
		if in.joined == maxJoined {
			return failed
		}
		in.joined++
		shared.waiting = append(shared.waiting, r)
		return nil
	}
	in := fs.lane(l.listed)
	if len(in.queue) == maxQueued {
		return failed
	}
	if fs.byID == nil {
		fs.byID = map[lookupID]*flight{}
	}
	next := &flight{lookup: l, deadline: now + f.timing.lookup, waiting: []*request{r}}
	fs.byID[l.lookupID] = next
	if in.workers == maxWorkers {
		in.queue = append(in.queue, next)
		return nil
	}
	in.workers++
	f.busy.Go(func() { f.work(in, next) })
	return nil
}

func (f *Filter) work(in *lane, current *flight) {
	for current != nil {
		p := f.fly(current)
		next := f.flights.land(in, current)
		for _, r := range current.waiting {
			if p == failed && f.ctx.Err() != nil {
				r.send(r, r.abandoned())
			} else {
				r.send(r, p)
			}
		}
		current = next
	}
}

// fly puts a flight's question upstream. One that has waited in the queue past its ruling's
// deadline, or past a change of policy, is judged again first.
func (f *Filter) fly(fl *flight) *reply {
	now := f.timing.now()
	if !fl.once && (fl.until != 0 && now >= fl.until || f.cache.currentEpoch() != fl.epoch) {
		q := fl.query
		q.Again = true
		if fl.guard.Judge(q).Action != Resolve {
			return blocked
		}
	}
	a, err := f.find(f.ctx, &fl.lookup, fl.deadline-now)
	if err != nil {
		return failed
	}
	return f.conclude(&fl.lookup, a)
}

func (fs *flights) isIdle() bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return len(fs.byID) == 0
}

// land closes done to newcomers, and returns its worker's next flight, if any.
func (fs *flights) land(in *lane, done *flight) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byID, done.lookupID)
	in.joined -= len(done.waiting) - 1
	if len(in.queue) == 0 {
		in.queue = nil
		in.workers--
		return nil
	}
	next := in.queue[0]
	in.queue[0], in.queue = nil, in.queue[1:]
	return next
}
