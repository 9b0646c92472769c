//go:build linux

package daemon

import (
	"math"
	"os"
	"runtime/debug"
)

// The collector lets the heap grow to twice what is in use, which with the tables or the relay
// full would pass the 64 MB that a daemon may take. A soft limit has it work harder instead.
const (
	baseMemory    = 38 << 20 // the program's own pages come on top
	memoryPerRule = 2 << 10
)

// liftMemoryLimit makes room to build a policy of any size.
func liftMemoryLimit() { setMemoryLimit(math.MaxInt64) }

// limitMemory sets the limit that suits the policy in force.
func (d *Daemon) limitMemory() {
	setMemoryLimit(baseMemory + memoryPerRule*int64(d.Policy().RuleCount()))
}

func setMemoryLimit(bytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(bytes)
	}
}
