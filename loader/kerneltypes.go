package loader

import (
	"encoding/binary"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// typesLifetime is long enough for all the loads of one start. The types take megabytes.
const typesLifetime = 250 * time.Millisecond

var types struct {
	sync.Mutex
	cache *btf.Cache
}

// sharedTypes returns a cache of the kernel's types. Reading them takes as long as verifying a large
// program, so loads that come close together share one.
func sharedTypes() *btf.Cache {
	types.Lock()
	defer types.Unlock()
	if types.cache == nil {
		types.cache = btf.NewCache()
		time.AfterFunc(typesLifetime, func() {
			types.Lock()
			types.cache = nil
			types.Unlock()
			debug.FreeOSMemory() // an idle daemon would not collect them for minutes
		})
	}
	return types.cache
}

// relocations has, for each program, a function that returns it with the running kernel's offsets
// filled in. It looks them up once, so a later guard reads none of the kernel's types.
var relocations sync.Map

// relocated returns a copy of one of the compiled programs, ready for this kernel.
func relocated(whole *ebpf.CollectionSpec, name string) (*ebpf.ProgramSpec, error) {
	once, _ := relocations.LoadOrStore(name, sync.OnceValues(func() (*ebpf.ProgramSpec, error) {
		program := whole.Programs[name].Copy()
		return program, relocate(program.Instructions, whole.Types)
	}))
	program, err := once.(func() (*ebpf.ProgramSpec, error))()
	if err != nil {
		return nil, fmt.Errorf("find the kernel's offsets: %w", err)
	}
	return program.Copy(), nil
}

func relocate(instructions asm.Instructions, own *btf.Spec) (err error) {
	var wanted []*btf.CORERelocation
	var places []*asm.Instruction
	for i := range instructions {
		if relocation := btf.CORERelocationMetadata(&instructions[i]); relocation != nil {
			instructions[i] = btf.WithCORERelocationMetadata(instructions[i], nil)
			wanted, places = append(wanted, relocation), append(places, &instructions[i])
		}
	}
	// Where the kernel cannot be read, the reads are dead code, and it may have no types.
	if len(wanted) == 0 || !Supported().ReadsKernel {
		return nil
	}
	kernel, err := sharedTypes().Kernel()
	if err != nil {
		return err
	}
	fixups, err := btf.CORERelocate(wanted, []*btf.Spec{kernel}, binary.LittleEndian, own.TypeID)
	for i := 0; i < len(fixups) && err == nil; i++ {
		err = fixups[i].Apply(places[i])
	}
	return err
}
