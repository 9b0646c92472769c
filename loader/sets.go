package loader

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// Set stands in the kernel for a policy.Spans. It is a hash of them, so equal spans are stored
// once and a set never changes. The zero Set is empty.
type Set uint64

// portKeyBits is the length of a port_key, less its prefix_length.
const portKeyBits = 64 + 16 + 16

type setStore struct {
	ports *ebpf.Map
	// complete says that every set in force has a user here. Until this process has committed a
	// policy, those of an earlier daemon have none.
	complete atomic.Bool

	mu     sync.Mutex
	stored map[Set]*storedSet
}

type storedSet struct {
	keys  []bpf.GuardPortKey
	whole bool // false for one that was found in the kernel, which a crash may have cut short
	users int
	idle  bool // it had no users at the last sweep
}

// Acquire stores spans in the kernel, where they stay at least until Release.
func (g *Guard) Acquire(spans policy.Spans) (Set, error) {
	if len(spans) == 0 {
		return 0, nil
	}
	s, id := &g.sets, hashSpans(spans)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.findStored(); err != nil {
		return 0, err
	}
	set := s.at(id)
	if !set.whole {
		if err := s.write(id, set, spans); err != nil {
			return 0, fmt.Errorf("store ports in the kernel: %w", err)
		}
	}
	set.users++
	set.idle = false
	return id, nil
}

// Release undoes one Acquire.
func (g *Guard) Release(id Set) {
	g.sets.mu.Lock()
	defer g.sets.mu.Unlock()
	if set := g.sets.stored[id]; set != nil {
		set.users--
	}
}

// SweepSets removes the sets that have had no user since its last call. The delay lets a program
// that is still running finish with one. It holds up other calls for one batch of entries at most.
func (g *Guard) SweepSets() error {
	s := &g.sets
	if !s.complete.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, set := range s.stored {
		if !set.idle {
			set.idle = set.users == 0
			continue
		}
		for set.idle && len(set.keys) > 0 {
			set.whole = false
			kept := max(0, len(set.keys)-batchSize)
			for _, key := range set.keys[kept:] {
				if err := remove(s.ports, key); err != nil {
					return fmt.Errorf("remove ports from the kernel: %w", err)
				}
			}
			set.keys = set.keys[:kept]
			s.mu.Unlock()
			runtime.Gosched() // Acquire may now write the set again, and it is then no longer idle
			s.mu.Lock()
		}
		if set.idle && s.stored[id] == set {
			delete(s.stored, id)
		}
	}
	return nil
}

func (s *setStore) at(id Set) *storedSet {
	if s.stored[id] == nil {
		s.stored[id] = &storedSet{}
	}
	return s.stored[id]
}

// findStored takes over, once, what an earlier daemon left.
func (s *setStore) findStored() error {
	if s.stored != nil {
		return nil
	}
	s.stored = map[Set]*storedSet{}
	return each(s.ports, func(key bpf.GuardPortKey, _ bpf.GuardAccess) {
		set := s.at(Set(key.Set[0]) | Set(key.Set[1])<<32)
		set.keys = append(set.keys, key)
	})
}

func (s *setStore) write(id Set, set *storedSet, spans policy.Spans) error {
	set.keys = nil
	var values []bpf.GuardAccess
	for _, span := range spans {
		// A trie holds a range as the aligned blocks that make it up.
		for first, end := int(span.Ports.First), int(span.Ports.Last)+1; first < end; {
			width := min(bits.TrailingZeros16(uint16(first)), bits.Len(uint(end-first))-1)
			set.keys = append(set.keys, bpf.GuardPortKey{
				PrefixLength: uint32(portKeyBits - width),
				Set:          [2]uint32{uint32(id), uint32(id >> 32)},
				Transport:    uint16(span.Transport),
				Port:         toNetworkOrder(uint16(first)),
			})
			values = append(values, toAccess(span.Access))
			first += 1 << width
		}
	}
	_, err := s.ports.BatchUpdate(set.keys, values, nil)
	set.whole = err == nil
	return err
}

func toAccess(a policy.Access) bpf.GuardAccess {
	return bpf.GuardAccess{
		Exempt: uint64(a.Exempt), Any: uint64(a.Any), Tls: uint64(a.TLS), Plain: uint64(a.Plain), Http: uint64(a.HTTP),
		Deny: toFlag(a.Deny), Proxy: toFlag(a.Proxy), Inspect: toFlag(a.Inspect),
	}
}

func hashSpans(spans policy.Spans) Set {
	text := make([]byte, 0, 256)
	for _, span := range spans {
		a := span.Access
		text = append(text, byte(span.Transport), toFlag(a.Deny), toFlag(a.Proxy), toFlag(a.Inspect))
		for _, number := range [...]uint64{
			uint64(span.Ports.First)<<16 | uint64(span.Ports.Last),
			uint64(a.Exempt), uint64(a.Any), uint64(a.TLS), uint64(a.Plain), uint64(a.HTTP),
		} {
			text = binary.LittleEndian.AppendUint64(text, number)
		}
	}
	sum := sha256.Sum256(text)
	return Set(binary.LittleEndian.Uint64(sum[:]) | 1)
}
