package foreign

import (
	"runtime"
	"sync"
)

// minPart is about a third of a millisecond of parsing rules, which is worth a goroutine.
const minPart = 4096

// InParts shares the places from 0 to count among the cores, and returns when all have been worked on.
func InParts(count int, work func(start, end int)) {
	size := max(minPart, count/runtime.GOMAXPROCS(0)+1)
	var working sync.WaitGroup
	for start := size; start < count; start += size {
		working.Go(func() { work(start, min(start+size, count)) })
	}
	work(0, min(size, count))
	working.Wait()
}
