package loader

import (
	"cmp"
	"errors"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
)

const (
	// batchSize is how many entries one system call reads or writes.
	batchSize = 256
	// maxWriters is how many of a batch's calls run at once.
	maxWriters = 4
)

// eachInBatches visits what a map's BatchLookup or BatchLookupAndDelete returns. Unlike each, it
// does not start again when a program changes the map meanwhile.
func eachInBatches[K, V any](read func(*ebpf.MapBatchCursor, any, any, *ebpf.BatchOptions) (int, error), visit func(*K, *V)) error {
	keys, values := make([]K, batchSize), make([]V, batchSize)
	for cursor := new(ebpf.MapBatchCursor); ; {
		count, err := read(cursor, keys, values, nil)
		for i := range count {
			visit(&keys[i], &values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// batch gathers writes to a map, each for another key. It hands every full batch to the kernel in
// the background, so that a long list is written on several processors while it is still being made.
type batch[K, V any] struct {
	to      *ebpf.Map
	keys    []K
	values  []V
	writing errgroup.Group
	limited bool
}

func (b *batch[K, V]) put(key K, value V) {
	if b.keys, b.values = append(b.keys, key), append(b.values, value); len(b.keys) == batchSize {
		if !b.limited {
			b.limited = true
			b.writing.SetLimit(maxWriters)
		}
		keys, values := b.keys, b.values
		b.writing.Go(func() error { return b.write(keys, values) })
		b.keys, b.values = make([]K, 0, batchSize), make([]V, 0, batchSize)
	}
}

func (b *batch[K, V]) write(keys []K, values []V) (err error) {
	if len(keys) > 0 {
		_, err = b.to.BatchUpdate(keys, values, nil)
	}
	return err
}

// finish writes what remains, and waits for the rest.
func (b *batch[K, V]) finish() error { return cmp.Or(b.write(b.keys, b.values), b.writing.Wait()) }

// each visits every entry of a map.
func each[K, V any](m *ebpf.Map, visit func(K, V)) error {
	var key K
	var value V
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		visit(key, value)
	}
	return entries.Err()
}

// remove deletes a key that may be gone already.
func remove[K any](m *ebpf.Map, key K) error {
	if err := m.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

// replace makes the entries of a small map for which mine is true equal to wanted. It adds before
// it removes, and writes only what differs.
func replace[K, V comparable](m *ebpf.Map, wanted map[K]V, mine func(K) bool) error {
	present := map[K]V{}
	if err := each(m, func(key K, value V) { present[key] = value }); err != nil {
		return err
	}
	for key, value := range wanted {
		if old, found := present[key]; !found || old != value {
			if err := m.Put(&key, &value); err != nil {
				return err
			}
		}
	}
	for key := range present {
		if _, keep := wanted[key]; !keep && mine(key) {
			if err := remove(m, key); err != nil {
				return err
			}
		}
	}
	return nil
}
