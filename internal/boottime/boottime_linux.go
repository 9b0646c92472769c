// Package boottime reads the clock that every deadline uses. It runs on through a suspend,
// cannot be set, and is the one that the BPF programs read.
package boottime

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since boot.
func Now() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic(err) // every supported kernel has this clock
	}
	return time.Duration(now.Nano())
}

// Wall converts a time since boot to the time of day.
func Wall(sinceBoot time.Duration) time.Time { return time.Now().Add(sinceBoot - Now()) }
