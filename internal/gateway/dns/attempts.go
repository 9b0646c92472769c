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
	type identity struct {
		name    string
		pid     uint32
		outcome int
	}
	key, now := maphash.Comparable(attemptSeed, identity{q.Name, pid, outcome}), f.timing.now()
	f.attempts.mu.Lock()
	defer f.attempts.mu.Unlock()
	slot := &f.attempts.slots[key%uint64(len(f.attempts.slots))]
	if slot.key != key || now-slot.latest > attemptSpan {
		*slot = countedLookup{key: key}
	}
	before := slices.Max(slot.queries[:])
	slot.latest = now
	slot.queries[kind]++
	return slot.queries[kind] > before
}
