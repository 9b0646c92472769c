package loader

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
)

// emptyMaps makes the maps that are pinned in dir as they were when they were made. No socket that
// has a state may be left, and no program or process may be using them.
func emptyMaps(dir string) error {
	for _, name := range pinnedMaps() {
		m, err := ebpf.LoadPinnedMap(filepath.Join(dir, mapsFolder, name), nil)
		if err != nil {
			return err
		}
		if err := errors.Join(empty(m), m.Close()); err != nil {
			return err
		}
	}
	return nil
}

func empty(m *ebpf.Map) error {
	switch m.Type() {
	case ebpf.Hash, ebpf.LRUHash, ebpf.LPMTrie:
		return deleteAll(m)
	case ebpf.Array:
		return fill(m, make([]byte, m.ValueSize()))
	case ebpf.PerCPUArray:
		return fill(m, [][]byte{}) // a processor that is left out gets zeros
	case ebpf.RingBuf:
		ring, err := ringbuf.NewReader(m)
		if err != nil {
			return err
		}
		defer ring.Close()
		return drainRing(ring, func([]byte) error { return nil })
	case ebpf.SkStorage:
		return nil
	default:
		return fmt.Errorf("cannot empty a map of type %s", m.Type())
	}
}

func fill(m *ebpf.Map, value any) (err error) {
	for index := range m.MaxEntries() {
		err = errors.Join(err, m.Put(index, value))
	}
	return err
}

// deleteAll lists the keys first, as a walk starts again when its key is deleted.
func deleteAll(m *ebpf.Map) error {
	var keys [][]byte
	for key, err := range keysOf(m) {
		if err != nil {
			return err
		}
		keys = append(keys, key)
	}
	for _, key := range keys {
		if err := m.Delete(key); err != nil {
			return err
		}
	}
	return nil
}

// keysOf yields a map's keys. An error ends them.
func keysOf(m *ebpf.Map) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		key, err := m.NextKeyBytes(nil)
		for ; key != nil && err == nil; key, err = m.NextKeyBytes(key) {
			if !yield(key, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// holdsAtMost reports whether the guard's maps together have no more than that many keys.
func (g *Guard) holdsAtMost(keys int) bool {
	for _, m := range g.maps {
		if m.Type() == ebpf.RingBuf || m.Type() == ebpf.SkStorage {
			continue // they cannot be walked
		}
		for _, err := range keysOf(m) {
			if keys--; err != nil || keys < 0 {
				return false
			}
		}
	}
	return true
}
