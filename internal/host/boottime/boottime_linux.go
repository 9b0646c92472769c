// Package boottime reads the clock that every deadline uses. It runs on through a suspend,
// cannot be set, and is the one that the BPF programs read.
package boottime

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Now returns the time since boot.
func Now() time.Duration {
	var now unix.Timespec
	// The call cannot block, and telling the scheduler of it would cost more than making it.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&now)), 0); errno != 0 {
		panic(errno) // every supported kernel has this clock
	}
	return time.Duration(now.Nano())
}

// Wall converts a time since boot to the time of day.
func Wall(sinceBoot time.Duration) time.Time { return time.Now().Add(sinceBoot - Now()) }
