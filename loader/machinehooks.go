package loader

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/egressd/egressd/bpf/machine"
)

const (
	// machineRoot lies beside the guards' folder, where every entry is a guard.
	machineRoot = pinRoot + "-machine"
	// machineDir carries the schema number of the maps in bpf/machine/guards.h.
	machineDir = machineRoot + "/v1"
	// linksPrefix starts the folder of one build's links. A digest of its programs follows.
	linksPrefix = "links_"

	// provingHook is the one that refusingLevel provokes.
	provingHook = machine.HooksProgSocketCreate
	// delegationHook slows all file access, so it is attached only while a guard needs it.
	delegationHook = machine.HooksProgInodePermission
)

// machineHooks is an open handle on the machine-wide set. The holder has the lock on the pins.
type machineHooks struct {
	spec  *ebpf.CollectionSpec
	maps  map[string]*ebpf.Map
	links string // this build's folder
}

// openMachineHooks pins any map that is missing, and attaches nothing.
func openMachineHooks() (*machineHooks, error) {
	spec, err := machine.LoadHooks()
	if err != nil {
		return nil, err
	}
	digest := machine.HooksDigest()
	m := &machineHooks{spec, map[string]*ebpf.Map{}, fmt.Sprintf("%s/%s%x", machineDir, linksPrefix, digest[:6])}
	if err := os.MkdirAll(m.links, 0o700); err != nil {
		return nil, err
	}
	for name, mapSpec := range spec.Maps {
		if name[0] == '.' {
			continue // constants belong to one load of the programs
		}
		mapSpec = mapSpec.Copy()
		mapSpec.Pinning = ebpf.PinByName
		if m.maps[name], err = ebpf.NewMapWithOptions(mapSpec, ebpf.MapOptions{PinPath: machineDir}); err != nil {
			m.close()
			return nil, fmt.Errorf("open the machine-wide map %s: %w", name, err)
		}
	}
	return m, nil
}

func (m *machineHooks) close() {
	for _, pinned := range m.maps {
		pinned.Close()
	}
}

// attach puts this build's hooks in force, at the level that is in force already or else at the
// strongest that works. Only then does it take another build's away.
func (m *machineHooks) attach(delegated bool) (Level, error) {
	wanted := slices.DeleteFunc(slices.Sorted(maps.Keys(m.spec.Programs)), func(hook string) bool {
		_, err := os.Stat(filepath.Join(m.links, hook))
		return err == nil || hook == delegationHook && !delegated
	})
	level := refusingLevel()
	if len(wanted) == 0 {
		return level, m.removeOtherBuilds()
	}
	options, err := withKernelTypes()
	if err != nil {
		return CgroupOnly, err
	}
	if level == CgroupOnly {
		if level, _ = m.strongestLevel(options); level == CgroupOnly {
			return level, nil
		}
	}
	links, err := m.load(level, wanted, options)
	defer closeLinks(links)
	for hook, attached := range links {
		if err == nil {
			err = attached.Pin(filepath.Join(m.links, hook))
		}
	}
	if err != nil {
		return CgroupOnly, err
	}
	return level, m.removeOtherBuilds()
}

// strongestLevel tries each level with one hook. If none works, the error says why not.
func (m *machineHooks) strongestLevel(options ebpf.CollectionOptions) (_ Level, why error) {
	for _, level := range []Level{LSM, FmodRet} {
		links, err := m.load(level, []string{provingHook}, options)
		if err == nil && refusingLevel() != level {
			err = errors.New("it attaches, and refuses nothing")
		}
		if closeLinks(links); err == nil {
			return level, nil
		}
		why = errors.Join(why, fmt.Errorf("%s: %w", level, err))
	}
	return CgroupOnly, why
}

// load attaches hooks, which last until their links are closed.
func (m *machineHooks) load(level Level, hooks []string, options ebpf.CollectionOptions) (map[string]link.Link, error) {
	spec := m.spec.Copy()
	maps.DeleteFunc(spec.Programs, func(hook string, _ *ebpf.ProgramSpec) bool { return !slices.Contains(hooks, hook) })
	for _, program := range spec.Programs {
		if level == FmodRet && program.Type == ebpf.LSM {
			program.Type, program.AttachType, program.AttachTo = ebpf.Tracing, ebpf.AttachModifyReturn, "security_"+program.AttachTo
		}
	}
	if err := spec.Variables[machine.HooksVarInLsm].Set(level == LSM); err != nil {
		return nil, err
	}
	options.MapReplacements = m.maps
	collection, err := ebpf.NewCollectionWithOptions(spec, options)
	if err != nil {
		return nil, err
	}
	defer collection.Close()
	links := map[string]link.Link{}
	for hook, program := range collection.Programs {
		var attached link.Link
		if program.Type() == ebpf.LSM {
			attached, err = link.AttachLSM(link.LSMOptions{Program: program})
		} else {
			attached, err = link.AttachTracing(link.TracingOptions{Program: program, AttachType: spec.Programs[hook].AttachType})
		}
		if err != nil {
			return links, fmt.Errorf("%s: %w", hook, err)
		}
		links[hook] = attached
	}
	return links, nil
}

// withKernelTypes keeps the library from parsing the kernel's types again, and those of every module.
func withKernelTypes() (ebpf.CollectionOptions, error) {
	cache := sharedTypes()
	types, err := cache.Kernel()
	return ebpf.CollectionOptions{Cache: cache, Programs: ebpf.ProgramOptions{KernelTypes: types}}, err
}

func closeLinks(links map[string]link.Link) {
	for _, attached := range links {
		attached.Close()
	}
}

// removeOtherBuilds detaches by unpinning, which is the only way that these links have.
func (m *machineHooks) removeOtherBuilds() error {
	entries, err := os.ReadDir(machineDir)
	for _, entry := range entries {
		if path := filepath.Join(machineDir, entry.Name()); strings.HasPrefix(entry.Name(), linksPrefix) && path != m.links {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

// AvailableLevel returns the level that a guard would get, and leaves nothing loaded. With CgroupOnly
// comes the reason why it gets no more.
func AvailableLevel() (_ Level, why error) {
	if KeptToCgroups() {
		return CgroupOnly, errors.New(CgroupOnlyFile + " exists")
	}
	if !Supported().ReadsKernel {
		return CgroupOnly, errors.New("the kernel is locked down or has no BTF")
	}
	if level := refusingLevel(); level != CgroupOnly {
		return level, nil
	}
	spec, err := machine.LoadHooks()
	options, typesErr := withKernelTypes()
	if err = errors.Join(err, typesErr); err != nil {
		return CgroupOnly, err
	}
	return (&machineHooks{spec: spec}).strongestLevel(options)
}
