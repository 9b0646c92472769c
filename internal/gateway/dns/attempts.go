package dns

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	miekg "github.com/miekg/dns"
)

// attemptSpan is how long after one query of a lookup the next can come.
const attemptSpan = 5 * time.Second

// lookupTypes are the queries that a resolver sends together for one lookup.
var lookupTypes = [...]uint16{miekg.TypeA, miekg.TypeAAAA, miekg.TypeHTTPS}

var attemptSeed = maphash.MakeSeed()

// attempts remembers the latest lookups in a table of fixed size. One that is pushed out only
// counts again.
type attempts struct {
	mu    sync.Mutex
	slots [256]countedLookup
}

type countedLookup struct {
	key     uint64
	latest  time.Duration
	queries [len(lookupTypes)]int
}

// IsNewAttempt reports whether a query that is about to be reported starts a lookup, and is not
// just its AAAA or HTTPS part. Queries of one lookup have the same name, process and outcome.
func (f *Filter) IsNewAttempt(q Query, pid uint32, outcome int) bool {
	kind := slices.Index(lookupTypes[:], q.Type)
	if kind < 0 {
		return true
	}
	f.attempts.mu.Lock()
	defer f.attempts.mu.Unlock()
	now := f.timing.now()
	slot, isRecent := f.attempts.find(q.Name, pid, outcome, now)
	if !isRecent {
		*slot = countedLookup{key: keyOf(q.Name, pid, outcome)}
	}
	before := slices.Max(slot.queries[:])
	slot.latest = now
	slot.queries[kind]++
	return slot.queries[kind] > before
}

// WasAttempted reports whether a process has just had a lookup of name reported, with this outcome.
func (f *Filter) WasAttempted(name string, pid uint32, outcome int) bool {
	f.attempts.mu.Lock()
	defer f.attempts.mu.Unlock()
	_, isRecent := f.attempts.find(name, pid, outcome, f.timing.now())
	return isRecent
}

func (a *attempts) find(name string, pid uint32, outcome int, now time.Duration) (slot *countedLookup, isRecent bool) {
	key := keyOf(name, pid, outcome)
	slot = &a.slots[key%uint64(len(a.slots))]
	return slot, slot.key == key && now-slot.latest <= attemptSpan
}

func keyOf(name string, pid uint32, outcome int) uint64 {
	type identity struct {
		name    string
		pid     uint32
		outcome int
	}
	return maphash.Comparable(attemptSeed, identity{name, pid, outcome})
}
