package loader

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

const oldestMajor, oldestMinor = 6, 1

// KernelRelease is the running kernel's release, as uname gives it.
func KernelRelease() string {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return ""
	}
	return unix.ByteSliceToString(name.Release[:])
}

// CheckKernel says in one sentence why this process cannot load a guard here, or returns nil.
func CheckKernel() error {
	if err := checkRelease(KernelRelease()); err != nil {
		return err
	}
	_ = rlimit.RemoveMemlock() // no supported kernel needs it, but it costs nothing to ask
	switch err := tryProgram(ebpf.AttachCGroupInet4Connect); {
	case errors.Is(err, os.ErrPermission):
		return errors.New("the kernel does not let this process load BPF programs: run egressd as root on the host, or in a privileged container")
	case err != nil:
		return fmt.Errorf("this kernel has no cgroup BPF (CONFIG_CGROUP_BPF): %w", err)
	}
	return nil
}

func checkRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("cannot read the kernel's release %q: %w", release, err)
	}
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("egressd needs Linux %d.%d or later, and this is %s", oldestMajor, oldestMinor, release)
	}
	return nil
}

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
	reads := noBTF == nil && tryProgram(ebpf.AttachCGroupInet4Connect,
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, -8), asm.Mov.Imm(asm.R2, 8), asm.Mov.Imm(asm.R3, 0),
		asm.FnProbeReadKernel.Call()) == nil
	return Support{ReadsKernel: reads, UnixPaths: reads && tryProgram(ebpf.AttachCgroupUnixConnect) == nil}
})

func tryProgram(hook ebpf.AttachType, body ...asm.Instruction) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.CGroupSockAddr, AttachType: hook, License: "GPL",
		Instructions: append(body, asm.Mov.Imm(asm.R0, 1), asm.Return()),
	})
	if err != nil {
		return err
	}
	return program.Close()
}
