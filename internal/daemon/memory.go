//go:build linux

package daemon

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// The collector lets the heap grow to twice what is in use, which with the tables or the relay
// full would pass the 64 MB that a daemon may take. A soft limit has it work harder instead.
const (
	baseMemory     = 31 << 20 // the program's own pages come on top
	memoryPerGuard = 1 << 20
	memoryPerRule  = 2 << 10
)

// A small heap would be collected many times a second under traffic, at a twentieth of the relay's
// rate. So while more than busyBytes are allocated between two reviews, it may grow to five times its
// size, within the limit.
const (
	smallHeap, busyBytes      = 8 << 20, 4 << 20
	usualPercent, busyPercent = 100, 400
)

// The collector runs only as the heap grows, so a daemon that has gone quiet would keep its garbage for
// minutes. It has gone quiet if, of all that it has allocated since it last gave memory back, less than
// one part in quietRatio came after the last review.
const (
	quietRatio     = 10
	worthReleasing = 2 << 20
)

// memory keeps the process's soft limit in step with its guards, and gives back what it no longer uses.
type memory struct {
	guards func() []*Served
	// These are how much had been allocated in all at the last review, and at the last release.
	reviewed, released uint64
	percent            int // as last given to the collector

	mu       sync.Mutex
	building int // policies being built, for which there is no limit
}

// lift takes the limit away until done is called.
func (m *memory) lift() (done func()) {
	m.adjust(1)
	return func() { m.adjust(-1) }
}

// review is called from one goroutine, about once a second.
func (m *memory) review() {
	m.adjust(0)
	allocated := sumOf("/gc/heap/allocs:bytes")
	if garbage := allocated - m.released; garbage > max(worthReleasing, quietRatio*(allocated-m.reviewed)) {
		debug.FreeOSMemory()
		m.released = allocated
	}
	percent := usualPercent
	if allocated-m.reviewed > busyBytes && liveBytes() < smallHeap {
		percent = busyPercent
	}
	if percent != m.percent && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
	m.reviewed, m.percent = allocated, percent
}

func (m *memory) adjust(building int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	limit := int64(math.MaxInt64)
	if m.building += building; m.building == 0 {
		limit = baseMemory
		for _, s := range m.guards() {
			limit += memoryPerGuard + memoryPerRule*int64(s.Guard().Policy().RuleCount())
		}
		// The limit stays clear of what is really in use, or the collector would never rest.
		limit = max(limit, int64(liveBytes())*4/3)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}

func liveBytes() uint64 { return sumOf("/gc/heap/live:bytes", "/memory/classes/heap/stacks:bytes") }

// sumOf adds up some of the runtime's metrics.
func sumOf(names ...string) (sum uint64) {
	for _, name := range names {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		sum += sample[0].Value.Uint64()
	}
	return sum
}
