package lab

import (
	"slices"
	"sync"
)

// journalLimit keeps a benchmark or a flood from filling memory with records.
const journalLimit = 100_000

// journal is a list that servers add to while a test reads it.
type journal[E any] struct {
	mu      sync.Mutex
	entries []E
}

func (j *journal[E]) add(entry E) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.entries) < journalLimit {
		j.entries = append(j.entries, entry)
	}
}

func (j *journal[E]) all() []E {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}
