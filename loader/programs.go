package loader

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/egressd/egressd/bpf"
)

// Programs are a guard's programs, verified and ready to attach.
type Programs struct {
	guard      *Guard
	collection *ebpf.Collection
	hookTypes  map[string]ebpf.AttachType
}

// Load has the kernel verify the programs. It changes nothing that is in force.
func (g *Guard) Load() (*Programs, error) {
	if programs := g.verified.Swap(nil); programs != nil {
		return programs, nil
	}
	var names []string
	for _, hook := range slices.Backward(supportedHooks()) { // the last take longest
		names = append(names, hook.name)
	}
	programs, err := g.load(names...)
	if err != nil {
		return nil, explainFailure(err)
	}
	return programs, nil
}

// Close releases the programs. Those that were attached stay.
func (p *Programs) Close() { p.collection.Close() }

// load returns the named programs, with the maps that are not pinned. It has them verified side by
// side, as that is most of the time that a guard takes to start.
func (g *Guard) load(names ...string) (_ *Programs, err error) {
	spec, err := compiled()
	if err != nil {
		return nil, err
	}
	collection, err := g.unpinnedMaps(spec)
	if err != nil {
		return nil, fmt.Errorf("make the BPF programs' constants: %w", err)
	}
	programs := &Programs{g, collection, map[string]ebpf.AttachType{}}
	var loading errgroup.Group
	var mu sync.Mutex
	for _, name := range names {
		programs.hookTypes[name] = spec.Programs[name].AttachType
		loading.Go(func() error {
			program, err := g.loadProgram(spec, name, collection.Maps)
			if err != nil {
				return fmt.Errorf("load the BPF program %s: %w", name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			collection.Programs[name] = program
			return nil
		})
	}
	if err := loading.Wait(); err != nil {
		collection.Close()
		return nil, err
	}
	return programs, nil
}

func (g *Guard) unpinnedMaps(whole *ebpf.CollectionSpec) (*ebpf.Collection, error) {
	readsKernel := *whole.Variables[bpf.GuardVarCanReadKernel]
	readsKernel.Value = []byte{toFlag(Supported().ReadsKernel)}
	spec := ebpf.CollectionSpec{Maps: maps.Clone(whole.Maps), Variables: map[string]*ebpf.VariableSpec{readsKernel.Name: &readsKernel}}
	maps.DeleteFunc(spec.Maps, func(name string, _ *ebpf.MapSpec) bool { return g.maps[name] != nil })
	return ebpf.NewCollection(&spec)
}

func (g *Guard) loadProgram(whole *ebpf.CollectionSpec, name string, unpinned map[string]*ebpf.Map) (*ebpf.Program, error) {
	spec, err := relocated(whole, name)
	if err != nil {
		return nil, err
	}
	for i := range spec.Instructions {
		if instruction := &spec.Instructions[i]; instruction.IsLoadFromMap() {
			if err := instruction.AssociateMap(cmp.Or(g.maps[instruction.Reference()], unpinned[instruction.Reference()])); err != nil {
				return nil, err
			}
		}
	}
	return ebpf.NewProgram(spec)
}
