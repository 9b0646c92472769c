package loader

import (
	"errors"

	"github.com/cilium/ebpf"
)

// batchSize is how many entries one system call reads or writes.
const batchSize = 256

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

// batch gathers writes to a map. After a failure it writes no more.
type batch[K, V any] struct {
	to     *ebpf.Map
	keys   []K
	values []V
	err    error
}

func (b *batch[K, V]) put(key K, value V) {
	if b.keys, b.values = append(b.keys, key), append(b.values, value); len(b.keys) == batchSize {
		b.err = b.flush()
	}
}

// flush writes what remains, and returns the first failure.
func (b *batch[K, V]) flush() error {
	if len(b.keys) > 0 && b.err == nil {
		_, b.err = b.to.BatchUpdate(b.keys, b.values, nil)
	}
	b.keys, b.values = b.keys[:0], b.values[:0]
	return b.err
}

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
