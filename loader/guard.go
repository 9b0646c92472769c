// Package loader loads, pins and upgrades a guard's BPF programs, and gives typed access to its
// maps and its ring buffer.
//
// The pinned state is the record. Closing a Guard never lifts enforcement: only Remove does.
package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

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
	// unmigrated says that the guard has the older schema, and the maps that it lacks are not pinned.
	unmigrated bool

	sets  setStore
	rules ruleTables
	query querier

	switchMu sync.Mutex // orders changes to the switches map
}

// smallSizes are the sizes of CreateSmall's maps, where they differ. An idle map's cost is its
// hash table, or all of it if the kernel allocates its entries ahead.
var smallSizes = map[string]uint32{
	bpf.GuardMapGrants: 8192, bpf.GuardMapSharedGrants: 8192, bpf.GuardMapEvents: 128 << 10,
	bpf.GuardMapClients: 1024, bpf.GuardMapExchanges: 512, bpf.GuardMapTrafficTaken: 1024,
	bpf.GuardMapDaemonPorts: 64, bpf.GuardMapNoticed: 64, bpf.GuardMapDevices: 256, bpf.GuardMapLocalAddresses: 2048,
	bpf.GuardMapOutsideNames: 1024, bpf.GuardMapUnixRules: 1024,
}

// Create opens the named cgroup's guard, first pinning any map that it lacks. New maps refuse
// everything. It attaches nothing, and leaves a guard of an older schema as it is until Migrate.
// Processes must take turns to call it, as it may mount bpffs.
func Create(name string) (*Guard, error) { return create(name, nil) }

// CreateSmall is Create for one of very many guards, such as a pod's. It holds a quarter as many
// grants and unread events.
func CreateSmall(name string) (*Guard, error) { return create(name, smallSizes) }

func create(name string, sizes map[string]uint32) (*Guard, error) {
	if err := mayLoad(); err != nil {
		return nil, err
	}
	if err := mountBPFFS(); err != nil {
		return nil, err
	}
	return open(name, func(spec *ebpf.MapSpec, path string) (*ebpf.Map, error) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		spec = spec.Copy()
		spec.Pinning, spec.MaxEntries = ebpf.PinByName, cmp.Or(sizes[spec.Name], spec.MaxEntries)
		return ebpf.NewMapWithOptions(spec, ebpf.MapOptions{PinPath: filepath.Dir(path)})
	})
}

// Open opens a guard that is already pinned, by this release or an older one.
func Open(name string) (*Guard, error) {
	return open(name, func(*ebpf.MapSpec, string) (*ebpf.Map, error) { return nil, ErrNotPinned })
}

// open leaves it to missing to make a map that is not pinned at its path.
func open(name string, missing func(spec *ebpf.MapSpec, path string) (*ebpf.Map, error)) (_ *Guard, err error) {
	g := &Guard{maps: map[string]*ebpf.Map{}}
	if g.dir, err = pinDir(name); err != nil {
		return nil, err
	}
	if g.unmigrated, err = hasOnlyOlderSchema(g.dir); err != nil {
		return nil, err
	}
	spec, err := compiled()
	if err != nil {
		return nil, err
	}
	for _, mapName := range pinnedMaps(spec) {
		var m *ebpf.Map
		path := filepath.Join(g.dir, mapsFolder, mapName)
		if g.unmigrated {
			m, err = g.carryOver(spec.Maps[mapName])
		} else if m, err = ebpf.LoadPinnedMap(path, nil); errors.Is(err, fs.ErrNotExist) {
			m, err = missing(spec.Maps[mapName], path)
		}
		if err != nil {
			g.Close()
			if errors.Is(err, ErrNotPinned) {
				return nil, err
			}
			return nil, explainFailure(fmt.Errorf("open the BPF map %s: %w", mapName, err))
		}
		g.maps[mapName] = m
	}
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
