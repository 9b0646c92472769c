package loader

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/egressd/egressd/bpf"
)

// inputs is what programs are loaded from. It is slow to read and takes megabytes, so loads that come
// close together share one, and an idle process keeps none.
type inputs struct {
	// compiled is the object file, parsed. Nothing may change it.
	compiled    func() (*ebpf.CollectionSpec, error)
	kernelTypes *btf.Cache
	// relocated has, for each program, a function that returns it with the kernel's offsets filled in.
	relocated sync.Map
}

// inputsLifetime is how long inputs are kept after their last use.
const inputsLifetime = 250 * time.Millisecond

var recentInputs struct {
	sync.Mutex
	*inputs
	expiry *time.Timer
}

func sharedInputs() *inputs {
	recent := &recentInputs
	recent.Lock()
	defer recent.Unlock()
	if recent.inputs == nil {
		recent.inputs = &inputs{compiled: sync.OnceValues(bpf.LoadGuard), kernelTypes: btf.NewCache()}
		recent.expiry = time.AfterFunc(inputsLifetime, func() {
			recent.Lock()
			defer recent.Unlock()
			recent.inputs = nil
		})
	}
	recent.expiry.Reset(inputsLifetime)
	return recent.inputs
}

func compiled() (*ebpf.CollectionSpec, error) { return sharedInputs().compiled() }

func sharedTypes() *btf.Cache { return sharedInputs().kernelTypes }

// relocated returns a copy of one of the compiled programs, ready for this kernel.
func relocated(whole *ebpf.CollectionSpec, name string) (*ebpf.ProgramSpec, error) {
	once, _ := sharedInputs().relocated.LoadOrStore(name, sync.OnceValues(func() (*ebpf.ProgramSpec, error) {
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
