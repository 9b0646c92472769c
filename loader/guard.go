// Package loader loads, pins and upgrades a guard's BPF programs, and gives typed access to its
// maps and its ring buffer.
//
// The pinned state is the record. Closing a Guard never lifts enforcement: only Remove does.
package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/egressd/egressd/bpf"
)

// ErrNotPinned is the error of Open for a cgroup that has no guard.
var ErrNotPinned = errors.New("no guard is pinned")

// Guard is an open handle on one cgroup's pinned state. It is safe for concurrent use, but only
// one process at a time may change a guard.
type Guard struct {
	dir  string
	maps map[string]*ebpf.Map
	// parsed is the object that opening read, until the first load takes it: it is 2 MB.
	parsed atomic.Pointer[ebpf.CollectionSpec]

	sets  setStore
	rules ruleTables
	query querier

	switchMu sync.Mutex // orders changes to the switches map
}

// Create opens the named cgroup's guard, first pinning any map that it lacks. New maps refuse
// everything. It attaches nothing. Processes must take turns to call it, as it may mount bpffs.
func Create(name string) (*Guard, error) {
	if err := CheckKernel(); err != nil {
		return nil, err
	}
	if err := mountBPFFS(); err != nil {
		return nil, err
	}
	return open(name, true)
}

// Open opens a guard that is already pinned.
func Open(name string) (*Guard, error) { return open(name, false) }

func open(name string, create bool) (_ *Guard, err error) {
	g := &Guard{maps: map[string]*ebpf.Map{}}
	if g.dir, err = pinDir(name); err != nil {
		return nil, err
	}
	if err := checkSchema(g.dir); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadGuard()
	if err != nil {
		return nil, err
	}
	mapsDir := filepath.Join(g.dir, mapsFolder)
	if create {
		if err := os.MkdirAll(mapsDir, 0o700); err != nil {
			return nil, fmt.Errorf("make the guard's folder: %w", err)
		}
	}
	for _, mapName := range pinnedMaps(spec) {
		m, err := openMap(spec.Maps[mapName], mapsDir, create)
		if err != nil {
			g.Close()
			return nil, err
		}
		g.maps[mapName] = m
	}
	g.parsed.Store(spec)
	g.sets.ports = g.maps[bpf.GuardMapPorts]
	return g, nil
}

func pinnedMaps(spec *ebpf.CollectionSpec) []string {
	var names []string
	for name := range spec.Maps {
		// Sections of constants belong to one load of the programs.
		if name[0] != '.' && name != bpf.GuardMapQueries {
			names = append(names, name)
		}
	}
	return names
}

func openMap(spec *ebpf.MapSpec, dir string, create bool) (m *ebpf.Map, err error) {
	if create {
		spec = spec.Copy()
		spec.Pinning = ebpf.PinByName
		m, err = ebpf.NewMapWithOptions(spec, ebpf.MapOptions{PinPath: dir})
	} else if m, err = ebpf.LoadPinnedMap(filepath.Join(dir, spec.Name), nil); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotPinned
	}
	if err != nil {
		return nil, fmt.Errorf("open the BPF map %s: %w", spec.Name, err)
	}
	return m, nil
}

// Close releases the handle. The guard stays in force.
func (g *Guard) Close() {
	g.query.close()
	for _, m := range g.maps {
		m.Close()
	}
}

// KernelMemory is how many bytes the kernel says that the guard's maps take.
func (g *Guard) KernelMemory() (uint64, error) {
	var total uint64
	for name, m := range g.maps {
		info, err := m.Info()
		if err != nil {
			return 0, fmt.Errorf("describe the BPF map %s: %w", name, err)
		}
		size, _ := info.Memlock()
		total += size
	}
	return total, nil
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
