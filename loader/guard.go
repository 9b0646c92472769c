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
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
)

// ErrNotPinned is the error of Open for a cgroup that has no guard.
var ErrNotPinned = errors.New("no guard is pinned")

// Guard is an open handle on one cgroup's pinned state. It is safe for concurrent use, but only
// one process at a time may change a guard.
type Guard struct {
	dir  string
	maps map[string]*ebpf.Map
	// inUse is a shared lock on dir, which keeps the maps from being given to another guard.
	inUse *os.File
	// unmigrated says that the guard has the older schema, and the maps that it lacks are not pinned.
	unmigrated bool
	// verified has the programs of a spare or a recycled guard, until Load takes them.
	verified atomic.Pointer[Programs]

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
	bpf.GuardMapOutsideNames: 1024,
}

// Create opens the named cgroup's guard, first pinning any map that it lacks. New maps refuse
// everything. It attaches nothing, and leaves a guard of an older schema as it is until Migrate.
// It takes a recycled guard if one is free. Processes must take turns to call it, as it may mount bpffs.
func Create(name string) (*Guard, error) { return create(name, false) }

// CreateSmall is Create for one of very many guards, such as a pod's. It holds a quarter as many
// grants and unread events. It takes a spare, if KeepSpares has one ready.
func CreateSmall(name string) (*Guard, error) { return create(name, true) }

func create(name string, small bool) (*Guard, error) {
	dir, err := pinDir(name)
	if err := cmp.Or(err, mayLoad()); err != nil {
		return nil, err
	}
	if err := mountBPFFS(); err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if small {
			if g := takeSpare(); g != nil {
				return g.pinSpare(dir)
			}
		} else if lock := takeRecycled(dir); lock != nil {
			defer lock.Close()
			return openRecycled(dir)
		}
	}
	return open(dir, func(name, path string) (*ebpf.Map, error) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		m, err := newMap(name, small)
		if err == nil {
			if err = m.Pin(path); err != nil {
				m.Close()
			}
		}
		return m, err
	})
}

// newMap makes one of a small guard's maps, or of a usual one's.
func newMap(name string, small bool) (*ebpf.Map, error) {
	whole, err := compiled()
	if err != nil {
		return nil, err
	}
	spec := *whole.Maps[name]
	if small {
		spec.MaxEntries = cmp.Or(smallSizes[name], spec.MaxEntries)
	}
	return ebpf.NewMap(&spec)
}

// Open opens a guard that is already pinned, by this release or an older one.
func Open(name string) (*Guard, error) {
	dir, err := pinDir(name)
	if err != nil {
		return nil, err
	}
	return open(dir, notPinned)
}

func notPinned(_, _ string) (*ebpf.Map, error) { return nil, ErrNotPinned }

// open leaves it to missing to make a map that is not pinned at its path.
func open(dir string, missing func(name, path string) (*ebpf.Map, error)) (_ *Guard, err error) {
	g := &Guard{dir: dir}
	if g.unmigrated, err = hasOnlyOlderSchema(dir); err != nil {
		return nil, err
	}
	if g.inUse, err = tryLock(dir, unix.LOCK_SH); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrNotPinned // it has been recycled this moment
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return g.withMaps(func(name string) (*ebpf.Map, error) {
		if g.unmigrated {
			return g.carryOver(name)
		}
		path := filepath.Join(dir, mapsFolder, name)
		if m, err := ebpf.LoadPinnedMap(path, nil); !errors.Is(err, fs.ErrNotExist) {
			return m, err
		}
		return missing(name, path)
	})
}

// withMaps completes a new Guard with the maps that get returns.
func (g *Guard) withMaps(get func(name string) (*ebpf.Map, error)) (*Guard, error) {
	g.maps = map[string]*ebpf.Map{}
	for _, name := range pinnedMaps() {
		m, err := get(name)
		if err != nil {
			if g.Close(); errors.Is(err, ErrNotPinned) {
				return nil, err
			}
			return nil, explainFailure(fmt.Errorf("open the BPF map %s: %w", name, err))
		}
		g.maps[name] = m
	}
	g.sets.ports = g.maps[bpf.GuardMapPorts]
	return g, nil
}

// pinnedMaps takes the names from the generated type, so that opening a guard parses no object file.
func pinnedMaps() (names []string) {
	for field := range reflect.TypeFor[bpf.GuardMaps]().Fields() {
		if name := field.Tag.Get("ebpf"); name != bpf.GuardMapQueries {
			names = append(names, name)
		}
	}
	return names
}

// Close releases the handle. The guard stays in force.
func (g *Guard) Close() {
	g.query.close()
	if programs := g.verified.Swap(nil); programs != nil {
		programs.Close()
	}
	for _, m := range g.maps {
		m.Close()
	}
	g.inUse.Close()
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
