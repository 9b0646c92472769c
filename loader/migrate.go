package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/egressd/egressd/bpf"
)

// A migration keeps most maps themselves, so both schemas' programs see the same sockets, rules,
// settings, counters and events, and the hooks can change over one by one. Three are converted.
var carriedMaps = []string{
	bpf.GuardMapSwitches, bpf.GuardMapSettings, bpf.GuardMapPorts, bpf.GuardMapAddressRules,
	bpf.GuardMapDaemonPorts, bpf.GuardMapNoticed, bpf.GuardMapLocalAddresses, bpf.GuardMapSockets,
	bpf.GuardMapExchanges, bpf.GuardMapCounters, bpf.GuardMapEvents,
}

// scratchFolder holds a schema's pins while they are made or removed, so that no process finds half
// of them. Every release passes over it.
const scratchFolder = "scratch"

// The values of the converted maps, in the older schema.
type (
	olderGrant  struct{ Set, Until uint64 }
	olderClient struct {
		Who      bpf.GuardProcess
		Original bpf.GuardEndpoint
		Route    uint32
	}
)

// carryOver opens a map that the older schema has too, and otherwise makes one without pinning it.
func (g *Guard) carryOver(name string) (*ebpf.Map, error) {
	if slices.Contains(carriedMaps, name) {
		if m, err := ebpf.LoadPinnedMap(filepath.Join(g.dir, olderFolder, name), nil); !errors.Is(err, fs.ErrNotExist) {
			return m, err
		}
	}
	return newMap(name, false)
}

// Verify reports whether this release can take over a pinned guard: it knows the schema, and the
// kernel accepts its programs on those maps. It changes nothing, so the guard's daemon may be running.
func Verify(name string) error {
	g, err := Open(name)
	if err != nil {
		return err
	}
	defer g.Close()
	programs, err := g.Load()
	if err == nil {
		programs.Close()
	}
	return err
}

// Migrate brings a guard of the older schema up to this one, with the same policy and no gap. No
// other process may be changing the guard. If it is cut short the guard stays whole, and the next
// call finishes it. Older releases cannot open the guard once its new maps are pinned.
func (g *Guard) Migrate() error {
	if _, err := os.Stat(filepath.Join(g.dir, olderFolder)); err != nil {
		return nil // there is no older schema
	}
	programs, err := g.Load()
	if err != nil {
		return err
	}
	defer programs.Close()
	for _, step := range g.migration(programs) {
		if err := step(); err != nil {
			return fmt.Errorf("bring the guard's maps up to this release: %w", err)
		}
	}
	return nil
}

// migration returns the steps that remain. The guard enforces the same policy after each.
func (g *Guard) migration(programs *Programs) (steps []func() error) {
	if g.unmigrated {
		steps = append(steps, g.convertGrants, g.pinInScratch, g.publishScratch)
	}
	for _, hook := range supportedHooks() {
		steps = append(steps, func() error {
			if hook.stagedApart || g.cgroupOf(hook.name) == 0 {
				return nil
			}
			return programs.replace(hook.name)
		})
	}
	// The older egress hook has recorded clients until now. Judging every socket again fills in
	// what the older programs did not keep of it.
	return append(steps, g.convertClients, g.JudgeAgain, g.unpinOlder)
}

// convert copies a map of the older schema into this one's, where that lacks the key.
func convert[K, Old, New any](g *Guard, name string, to func(Old) New) error {
	older, err := ebpf.LoadPinnedMap(filepath.Join(g.dir, olderFolder, name), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer older.Close()
	var failed error
	err = eachInBatches(older.BatchLookup, func(key *K, old *Old) {
		value := to(*old)
		if err := g.maps[name].Update(key, &value, ebpf.UpdateNoExist); err != nil && !errors.Is(err, ebpf.ErrKeyExist) {
			failed = err
		}
	})
	return errors.Join(err, failed)
}

func (g *Guard) convertGrants() error {
	to := func(old olderGrant) bpf.GuardGrant {
		return bpf.GuardGrant{Sets: [2]uint64{old.Set, old.Set}, Until: old.Until, Id: uint32(NewGrantID())}
	}
	return errors.Join(convert[bpf.GuardGrantKey](g, bpf.GuardMapGrants, to), convert[bpf.GuardAddress](g, bpf.GuardMapSharedGrants, to))
}

func (g *Guard) convertClients() error {
	return convert[bpf.GuardClientKey](g, bpf.GuardMapClients, func(old olderClient) bpf.GuardClient {
		return bpf.GuardClient{Who: old.Who, Original: old.Original, Route: old.Route}
	})
}

func (g *Guard) pinInScratch() error {
	scratch := filepath.Join(g.dir, scratchFolder)
	return errors.Join(os.RemoveAll(scratch), g.pinMaps(scratch))
}

// publishScratch fails if another process has migrated the guard since this one opened it.
func (g *Guard) publishScratch() error {
	err := os.Rename(filepath.Join(g.dir, scratchFolder), filepath.Join(g.dir, mapsFolder))
	g.unmigrated = err != nil
	return err
}

func (g *Guard) unpinOlder() error {
	scratch := filepath.Join(g.dir, scratchFolder)
	return errors.Join(os.RemoveAll(scratch), os.Rename(filepath.Join(g.dir, olderFolder), scratch), os.RemoveAll(scratch))
}
