package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// CgroupOnlyFile keeps egressd from loading machine-wide hooks. No namespace contains
	// those, so every lab has the file unless it is in a guest that asks to go without.
	CgroupOnlyFile = "/etc/egressd/cgroup-only"
	// machineHooksWord is how a guest asks. It is a word of the kernel's command line, where
	// tests/beds/qemu.sh puts it, so nothing that runs on a real machine can set it.
	machineHooksWord = "egressd.machine-hooks"
)

// MachineHooks reports whether this is a guest in which egressd may load machine-wide hooks.
func MachineHooks() bool {
	line, _ := os.ReadFile("/proc/cmdline")
	return slices.Contains(strings.Fields(string(line)), machineHooksWord)
}

// mountEtc overlays /etc, so that changes are thrown away, and replaces the machine's
// configuration of egressd with the lab's.
func mountEtc() error {
	// The overlay keeps its upper layer alive, so the layer needs no lasting place.
	if err := mount("tmpfs", "/run", ""); err != nil {
		return err
	}
	err := errors.Join(os.Mkdir("/run/upper", 0o755), os.Mkdir("/run/work", 0o755))
	if err == nil {
		err = mount("overlay", "/etc", "lowerdir=/etc,upperdir=/run/upper,workdir=/run/work")
	}
	if err = errors.Join(err, unix.Unmount("/run", unix.MNT_DETACH)); err != nil {
		return err
	}
	folder := filepath.Dir(CgroupOnlyFile)
	if err := os.RemoveAll(folder); err != nil || MachineHooks() {
		return err
	}
	return errors.Join(os.Mkdir(folder, 0o755), os.WriteFile(CgroupOnlyFile, nil, 0o644))
}

// renewEtc throws away the changes to /etc. Overlays cannot be stacked at will, so the old one goes first.
func renewEtc() error {
	if err := unix.Unmount("/etc", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /etc: %w", err)
	}
	exitOn(mountEtc()) // No test may go on with the machine's /etc.
	return nil
}
