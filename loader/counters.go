package loader

import (
	"fmt"

	"github.com/egressd/egressd/bpf"
)

// Counters are the kernel's counts since the guard was pinned.
type Counters struct {
	Allowed uint64 // connections
	Lost    uint64 // events that found the ring buffer full
}

// Counters reads the counters.
func (g *Guard) Counters() (counters Counters, err error) {
	for which, total := range map[bpf.GuardCounter]*uint64{
		bpf.GuardCounterCOUNTER_ALLOWED: &counters.Allowed, bpf.GuardCounterCOUNTER_LOST: &counters.Lost,
	} {
		var perCPU []uint64
		if err := g.maps[bpf.GuardMapCounters].Lookup(which, &perCPU); err != nil {
			return counters, fmt.Errorf("read the counters: %w", err)
		}
		for _, count := range perCPU {
			*total += count
		}
	}
	return counters, nil
}

// TakeLost returns how many events were lost since any daemon of this guard last asked.
func (g *Guard) TakeLost() (lost uint64, err error) {
	counters, err := g.Counters()
	if err != nil {
		return 0, err
	}
	if switches, _, err := g.current(); err != nil || switches.LostReported >= counters.Lost {
		return 0, err
	}
	err = g.changeSwitches(func(switches *bpf.GuardSwitches) error {
		lost = counters.Lost - min(counters.Lost, switches.LostReported)
		switches.LostReported += lost
		return nil
	})
	return lost, err
}
