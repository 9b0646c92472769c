//go:build linux

package daemon

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
)

// The collector lets the heap grow to twice what is in use, which with the tables or the relay
// full would pass the 64 MB that a daemon may take. A soft limit has it work harder instead.
const (
	baseMemory    = 34 << 20 // the program's own pages come on top
	memoryPerRule = 2 << 10
)

// liftMemoryLimit makes room to build a policy of any size.
func liftMemoryLimit() { setMemoryLimit(math.MaxInt64) }

// limitMemory sets the limit that suits the policy in force. It stays clear of what is really in
// use, as with many network namespaces, or the collector would never rest.
func (d *Daemon) limitMemory() {
	setMemoryLimit(max(int64(liveBytes())*4/3, baseMemory+memoryPerRule*int64(d.Policy().RuleCount())))
}

func liveBytes() uint64 {
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(inUse)
	return inUse[0].Value.Uint64() + inUse[1].Value.Uint64()
}

// reviewMemoryLimit leaves the limit lifted while a policy is being built.
func (d *Daemon) reviewMemoryLimit() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limitMemory()
}

func setMemoryLimit(bytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(bytes)
	}
}
