package main

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
)

// firstCollectionAt is above what a command takes for 100,000 rules.
const firstCollectionAt = 128 << 20

// putOffCollection is for a short command that reads a policy. Nearly all that it allocates stays in
// use, so collecting while the heap grows to that size frees little and takes a fifth of its time.
func putOffCollection() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetMemoryLimit(firstCollectionAt)
	runtime.AddCleanup(new(*byte), func(usual int) {
		debug.SetGCPercent(usual)
		debug.SetMemoryLimit(math.MaxInt64)
	}, debug.SetGCPercent(-1))
}
