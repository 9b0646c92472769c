package loader

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/bpf/machine"
	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/filelock"
)

// maxGuardDepth is half of MAX_GUARD_DEPTH in bpf/machine/kernel.h. The rest is for the levels above
// the root of egressd's cgroup namespace, which it cannot count.
const maxGuardDepth = 16

// enrol puts the guard's cgroup under the machine-wide hooks, and loads them if it is the first. A
// kernel that has no level for them is no error. One that has, and then fails, is.
func (g *Guard) enrol(cgroupPath string, cgroupID uint64) error {
	level := CgroupOnly
	if !KeptToCgroups() && Supported().ReadsKernel {
		err := withMachineHooks(func(m *machineHooks) (err error) {
			level, err = m.enrol(g, cgroupPath, cgroupID)
			return err
		})
		if err != nil {
			return fmt.Errorf("attach the machine-wide hooks (the empty file %s does without them): %w", CgroupOnlyFile, err)
		}
	}
	if err := g.maps[bpf.GuardMapMachineLevel].Put(uint32(0), level); err != nil || level != CgroupOnly {
		return err
	}
	return withdraw(g.dir)
}

// withdraw has the machine-wide hooks forget the guard that is pinned in dir, and any whose pins are
// gone. The hooks go with the last guard.
func withdraw(dir string) error {
	if _, err := os.Stat(machineRoot); err != nil {
		return nil //nolint:nilerr // there are none
	}
	return withMachineHooks(func(m *machineHooks) error {
		dirs, err := os.ReadDir(pinRoot)
		if err != nil {
			return err
		}
		pinned := map[uint64]bool{}
		for _, entry := range dirs {
			pinned[slotOf(entry.Name())] = entry.Name() != filepath.Base(dir)
		}
		return m.keep(pinned)
	})
}

// withMachineHooks takes turns with other processes by a lock on a folder that only root can open.
func withMachineHooks(f func(*machineHooks) error) error {
	lock, err := os.Open(pinRoot)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := filelock.Lock(lock); err != nil {
		return err
	}
	m, err := openMachineHooks()
	if err != nil {
		return err
	}
	defer m.close()
	return f(m)
}

// slotOf is a guard's key in the maps of maps.
func slotOf(dir string) uint64 {
	sum := sha256.Sum256([]byte(filepath.Base(dir)))
	return binary.LittleEndian.Uint64(sum[:])
}

func (m *machineHooks) enrol(g *Guard, cgroupPath string, cgroupID uint64) (Level, error) {
	ancestors := cgroupsUpFrom(cgroupPath)
	if len(ancestors) < 2 {
		return CgroupOnly, nil // the root is at no depth that the hooks look at
	}
	if len(ancestors) > maxGuardDepth {
		return CgroupOnly, fmt.Errorf("%s lies more than %d cgroups deep", cgroupPath, maxGuardDepth)
	}
	// The sandbox of a run shows its command no cgroup to write to.
	group := cgroup.Group{Path: cgroupPath}
	delegated := anyDelegated(ancestors) && !group.IsRun()
	anyNeedsIt := delegated
	err := each(m.maps[machine.HooksMapGuards], func(_ uint64, other machine.HooksGuard) { anyNeedsIt = anyNeedsIt || other.Delegated != 0 })
	if err != nil {
		return CgroupOnly, err
	}
	level, err := m.attach(anyNeedsIt)
	if level == CgroupOnly || err != nil {
		return CgroupOnly, err
	}
	var parent, pidNamespace unix.Stat_t
	if err := errors.Join(unix.Stat(ancestors[1], &parent), unix.Stat("/proc/self/ns/pid", &pidNamespace)); err != nil {
		return CgroupOnly, err
	}
	entry := machine.HooksGuard{
		Id: cgroupID, Slot: slotOf(g.dir), PidNamespace: uint32(pidNamespace.Ino),
		Fatal: uint32(level.FatalCapabilities()), Delegated: toFlag(delegated),
	}
	if group.InKubernetes() { // a pod's pause container must have it, and admission takes it from the others
		entry.Fatal &^= 1 << unix.CAP_NET_RAW
	}
	place := machine.HooksPlace{Parent: parent.Ino}
	copy(place.Name[:], filepath.Base(cgroupPath))
	marks := m.maps[machine.HooksMapEverGuarded]
	// The maps first: an entry without them would refuse what the rules open.
	return level, errors.Join(
		m.onMapsOfMaps(func(outer *ebpf.Map, inner string) error { return putMap(outer, entry.Slot, g.maps[inner]) }),
		marks.Put(uint32(cgroupID%uint64(marks.MaxEntries())), uint32(1)),
		m.maps[machine.HooksMapPlaces].Put(&place, &entry),
		m.maps[machine.HooksMapGuards].Put(cgroupID, &entry),
		removeWhere(m.maps[machine.HooksMapGuards], func(id uint64, old machine.HooksGuard) bool { return old.Slot == entry.Slot && id < cgroupID }),
		removeWhere(m.maps[machine.HooksMapPlaces], func(at machine.HooksPlace, old machine.HooksGuard) bool { return old.Slot == entry.Slot && at != place }),
	)
}

// FatalCapabilities returns those with which a container could send packets past a guard at this level.
func (l Level) FatalCapabilities() uint64 {
	if l == CgroupOnly || l.SkipsHooks() {
		return 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	}
	return 1 << unix.CAP_NET_ADMIN
}

// onMapsOfMaps calls change for each map of maps, with the name of the guard's map that it holds. A
// write to one waits for every running program to end, so the calls share that wait.
func (m *machineHooks) onMapsOfMaps(change func(outer *ebpf.Map, inner string) error) error {
	var changes errgroup.Group
	changes.Go(func() error { return change(m.maps[machine.HooksMapRulesOf], bpf.GuardMapSocketRules) })
	changes.Go(func() error { return change(m.maps[machine.HooksMapEventsOf], bpf.GuardMapLocalEvents) })
	return changes.Wait()
}

// putMap spares a write that changes nothing.
func putMap(outer *ebpf.Map, slot uint64, inner *ebpf.Map) error {
	info, err := inner.Info()
	if err != nil {
		return err
	}
	var present uint32
	if id, _ := info.ID(); outer.Lookup(slot, &present) == nil && present == uint32(id) {
		return nil
	}
	return outer.Put(slot, inner)
}

// keep forgets every guard but those in slots, and detaches what no guard needs any longer.
func (m *machineHooks) keep(slots map[uint64]bool) error {
	var anyLeft, anyDelegated bool
	err := errors.Join(
		removeWhere(m.maps[machine.HooksMapPlaces], func(_ machine.HooksPlace, entry machine.HooksGuard) bool {
			anyLeft = anyLeft || slots[entry.Slot]
			anyDelegated = anyDelegated || slots[entry.Slot] && entry.Delegated != 0
			return !slots[entry.Slot]
		}),
		removeWhere(m.maps[machine.HooksMapGuards], func(_ uint64, entry machine.HooksGuard) bool { return !slots[entry.Slot] }),
	)
	if err != nil {
		return err
	}
	if !anyLeft {
		return os.RemoveAll(machineRoot)
	}
	if !anyDelegated {
		links, _ := filepath.Glob(filepath.Join(machineDir, linksPrefix+"*", delegationHook))
		for _, path := range links {
			err = errors.Join(err, os.Remove(path))
		}
	}
	forgotten := func(slot uint64, _ uint32) bool { return !slots[slot] }
	return errors.Join(err, m.onMapsOfMaps(func(outer *ebpf.Map, _ string) error { return removeWhere(outer, forgotten) }))
}

func removeWhere[K, V any](m *ebpf.Map, unwanted func(K, V) bool) error {
	var keys []K
	err := each(m, func(key K, value V) {
		if unwanted(key, value) {
			keys = append(keys, key)
		}
	})
	for _, key := range keys {
		err = errors.Join(err, remove(m, key))
	}
	return err
}

// cgroupsUpFrom lists a cgroup's folder and those above it, as far as they are mounted.
func cgroupsUpFrom(dir string) (dirs []string) {
	for fs := new(unix.Statfs_t); dir != "/" && unix.Statfs(dir, fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// anyDelegated reports whether a user other than root may move processes within any of these cgroups.
func anyDelegated(dirs []string) bool {
	for _, dir := range dirs {
		var procs unix.Stat_t
		if unix.Stat(dir+"/cgroup.procs", &procs) != nil || procs.Uid != 0 || procs.Mode&0o022 != 0 {
			return true
		}
	}
	return false
}
