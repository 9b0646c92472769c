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

// memory keeps the process's soft limit in step with its guards.
type memory struct {
	guards func() []*Served

	mu       sync.Mutex
	building int // policies being built, for which there is no limit
}

// lift takes the limit away until done is called.
func (m *memory) lift() (done func()) {
	m.adjust(1)
	return func() { m.adjust(-1) }
}

func (m *memory) review() { m.adjust(0) }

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

func liveBytes() uint64 {
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(inUse)
	return inUse[0].Value.Uint64() + inUse[1].Value.Uint64()
}
