package loader

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
)

// CgroupOnlyFile keeps egressd to hooks on each guard's own cgroup, if it exists.
const CgroupOnlyFile = "/etc/egressd/cgroup-only"

// Level says which hooks close a guard's ways out through this machine.
type Level uint32

// The levels, weakest first.
const (
	// CgroupOnly has no machine-wide hook.
	CgroupOnly Level = iota
	// FmodRet has them on the kernel's security_ functions.
	FmodRet
	// LSM has them in BPF LSM.
	LSM
)

func (l Level) String() string { return [...]string{"cgroup-only", "fmod_ret", "lsm"}[l] }

// proofProtocol is PROOF_PROTOCOL in bpf/machine/sockets.h.
const proofProtocol = 0x65677264

// proofErrors are the errors with which each level refuses that protocol. Nothing else in the kernel
// gives them to a call of socket.
var proofErrors = map[Level]unix.Errno{FmodRet: unix.EDOTDOT, LSM: unix.ENAVAIL}

// refusingLevel provokes a refusal from the machine-wide hooks. Having attached proves nothing: they
// are never run if BPF LSM or ftrace is off.
func refusingLevel() Level {
	const tries = 8 // a preemptible kernel skips an fmod_ret program now and then
	for range tries {
		_, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, proofProtocol) // it cannot succeed
		for level, proof := range proofErrors {
			if errors.Is(err, proof) {
				return level
			}
		}
	}
	return CgroupOnly
}

// Level returns the level that is in force for the guard, proved by a refusal.
func (g *Guard) Level() Level {
	var enrolled Level
	if g.maps[bpf.GuardMapMachineLevel].Lookup(uint32(0), &enrolled) != nil || enrolled == CgroupOnly {
		return CgroupOnly
	}
	return refusingLevel()
}

// KeptToCgroups reports whether this process must load no machine-wide hook. No namespace contains
// one, so a test of a package never does, wherever it runs.
func KeptToCgroups() bool {
	_, err := os.Lstat(CgroupOnlyFile)
	return !errors.Is(err, fs.ErrNotExist) || testing.Testing()
}

// SkipsHooks reports whether a busy process can now and then get past the hooks on making a socket,
// setting its options and writing to a cgroup. The kernel skips an fmod_ret program while another task
// is preempted inside it. The other hooks run under spinlocks, where none can be.
func (l Level) SkipsHooks() bool { return l == FmodRet && isPreemptible() }

// HoldsRemadeCgroups reports whether a guarded cgroup that is made again is shut from its first moment.
func (l Level) HoldsRemadeCgroups() bool { return l != CgroupOnly && !l.SkipsHooks() }

var (
	preemptInForce    = regexp.MustCompile(`\((\w+)\)`)
	preemptAtBoot     = regexp.MustCompile(`.*\bpreempt=(\w+)`)
	preemptConfigured = regexp.MustCompile(`(?m)^CONFIG_PREEMPT_(NONE|VOLUNTARY)=y`)
)

// isPreemptible takes a kernel that does not say to be preemptible.
func isPreemptible() bool {
	version := readText("/proc/sys/kernel/version")
	if !strings.Contains(version, "PREEMPT_DYNAMIC") {
		return version == "" || strings.Contains(version, "PREEMPT")
	}
	model := preemptInForce.FindStringSubmatch(readText("/sys/kernel/debug/sched/preempt"))
	if model == nil {
		model = preemptAtBoot.FindStringSubmatch(readText("/proc/cmdline"))
	}
	if model != nil {
		return model[1] != "none" && model[1] != "voluntary"
	}
	return !preemptConfigured.MatchString(readText("/boot/config-"+KernelRelease()) + readText("/proc/config.gz"))
}

// readText returns what can be read of a file, unpacked if it is gzipped.
func readText(path string) string {
	raw, _ := os.ReadFile(path)
	if unpacked, err := gzip.NewReader(strings.NewReader(string(raw))); err == nil {
		raw, _ = io.ReadAll(unpacked)
	}
	return string(raw)
}
