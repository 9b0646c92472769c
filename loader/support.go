package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

// KernelRelease is the running kernel's release, as uname gives it.
func KernelRelease() string {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return ""
	}
	return unix.ByteSliceToString(name.Release[:])
}

// mayLoad is the part of CheckKernel that is quick enough for every start.
var mayLoad = sync.OnceValue(func() error {
	_ = rlimit.RemoveMemlock() // no supported kernel needs it, but it costs nothing to ask
	switch err := tryProgram(ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Connect); {
	case errors.Is(err, os.ErrPermission):
		return errors.New("the kernel does not let this process load BPF programs: run egressd as root on the host, or in a privileged container")
	case err != nil:
		return fmt.Errorf("this kernel has no cgroup BPF (CONFIG_CGROUP_BPF): %w", err)
	}
	return nil
})

// CheckKernel says in one sentence why this process cannot load a guard here, or returns nil.
// It probes for each hook and for each helper that the hook's program calls. The kernel's number
// would not tell, as distributions add newer BPF to older kernels.
func CheckKernel() error {
	spec, err := compiled()
	if err := errors.Join(mayLoad(), err); err != nil {
		return err
	}
	for _, hook := range supportedHooks() {
		if lacking := probe(spec.Programs[hook.name]); lacking != "" {
			return fmt.Errorf("this kernel (%s) lacks %s, which Linux has from 6.1 at the latest", KernelRelease(), lacking)
		}
	}
	return nil
}

// kernelReaders are the helpers that programs call only if Support.ReadsKernel.
var kernelReaders = []asm.BuiltinFunc{asm.FnProbeReadKernel, asm.FnProbeReadKernelStr, asm.FnGetCurrentTask}

// probe returns the first thing that a program needs and this kernel lacks, or "".
func probe(program *ebpf.ProgramSpec) string {
	if tryProgram(program.Type, program.AttachType) != nil {
		return "the BPF hook " + program.SectionName
	}
	for _, instruction := range program.Instructions {
		helper := asm.BuiltinFunc(instruction.Constant)
		if instruction.IsBuiltinCall() && !slices.Contains(kernelReaders, helper) &&
			errors.Is(features.HaveProgramHelper(program.Type, helper), ebpf.ErrNotSupported) {
			return fmt.Sprintf("the BPF helper %s in the hook %s", strings.TrimPrefix(helper.String(), "Fn"), program.SectionName)
		}
	}
	return ""
}

// explainFailure names what the kernel lacks, if that is why a map or a program was refused.
func explainFailure(err error) error { return cmp.Or(CheckKernel(), err) }

// Support says which of the optional checks this kernel can make.
type Support struct {
	// ReadsKernel is false under lockdown, or with no BTF. A hello in pages that the sender can
	// still change then goes unnoticed.
	ReadsKernel bool
	// UnixPaths is whether connections to Unix sockets are checked, which takes Linux 6.7.
	UnixPaths bool
}

// Supported probes the kernel, once. It needs root.
var Supported = sync.OnceValue(func() Support {
	_, noBTF := os.Stat("/sys/kernel/btf/vmlinux")
	reads := noBTF == nil && tryProgram(ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Connect,
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, -8), asm.Mov.Imm(asm.R2, 8), asm.Mov.Imm(asm.R3, 0),
		asm.FnProbeReadKernel.Call()) == nil
	return Support{ReadsKernel: reads, UnixPaths: reads && tryProgram(ebpf.CGroupSockAddr, ebpf.AttachCgroupUnixConnect) == nil}
})

func tryProgram(kind ebpf.ProgramType, hook ebpf.AttachType, body ...asm.Instruction) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: kind, AttachType: hook, License: "GPL",
		Instructions: append(body, asm.Mov.Imm(asm.R0, 1), asm.Return()),
	})
	if err != nil {
		return err
	}
	return program.Close()
}
