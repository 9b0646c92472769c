package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf/link"

	"github.com/egressd/egressd/bpf"
)

// hook is a program, and what a guard needs of it.
type hook struct {
	name string
	// supported probes for a hook that a guard can do without. The others have none: see CheckKernel.
	supported func() bool
	// refusesNothing says that a guard which lacks it, as an older release's does, is still whole.
	refusesNothing bool
	// stagedApart says that a migration leaves its rules behind, so the older program stays until
	// Attach, by when the daemon has written them again.
	stagedApart bool
}

func hasUnixHooks() bool { return Supported().UnixPaths }

// hooks are attached in this order. The packet hooks come last, as they rely on the others.
var hooks = []hook{
	{name: bpf.GuardProgSockCreate},
	{name: bpf.GuardProgTcpEvents, refusesNothing: true},
	{name: bpf.GuardProgBind4, refusesNothing: true},
	{name: bpf.GuardProgBind6, refusesNothing: true},
	{name: bpf.GuardProgRecvmsg4},
	{name: bpf.GuardProgRecvmsg6},
	{name: bpf.GuardProgGetpeername4},
	{name: bpf.GuardProgGetpeername6},
	{name: bpf.GuardProgConnect4},
	{name: bpf.GuardProgConnect6},
	{name: bpf.GuardProgSendmsg4},
	{name: bpf.GuardProgSendmsg6},
	{name: bpf.GuardProgSetsockopt},
	{name: bpf.GuardProgPostBind4},
	{name: bpf.GuardProgPostBind6},
	{name: bpf.GuardProgConnectUnix, supported: hasUnixHooks, stagedApart: true},
	{name: bpf.GuardProgSendmsgUnix, supported: hasUnixHooks, stagedApart: true},
	{name: bpf.GuardProgIngress},
	{name: bpf.GuardProgEgress},
}

func supportedHooks() []hook {
	return slices.DeleteFunc(slices.Clone(hooks), func(h hook) bool { return h.supported != nil && !h.supported() })
}

// Attach puts every hook on a cgroup. A hook that is there already has its program replaced,
// with no gap. If packets were not being judged yet, it calls beforePackets once new sockets are
// covered, which is the moment for AdoptSocket.
func (p *Programs) Attach(cgroupPath string, cgroupID uint64, beforePackets func() error) error {
	cgroup, err := os.Open(cgroupPath)
	if err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	defer cgroup.Close()
	for _, hook := range supportedHooks() {
		if hook.name == bpf.GuardProgIngress && !p.guard.isAttached(bpf.GuardProgEgress, cgroupID) {
			if err := beforePackets(); err != nil {
				return err
			}
		}
		if err := p.attach(hook.name, cgroup, cgroupID); err != nil {
			return fmt.Errorf("attach the %s hook: %w", hook.name, err)
		}
	}
	return p.guard.enrol(cgroupPath, cgroupID)
}

func (p *Programs) attach(hook string, cgroup *os.File, cgroupID uint64) error {
	if p.guard.isAttached(hook, cgroupID) {
		return p.replace(hook)
	}
	path := p.guard.linkPath(hook)
	if err := detach(path); err != nil { // left from a cgroup that is gone
		return err
	}
	// AttachCgroup could fall back to an attachment that cannot be pinned.
	attached, err := link.AttachRawLink(link.RawLinkOptions{
		Target: int(cgroup.Fd()), Program: p.collection.Programs[hook], Attach: p.hookTypes[hook],
	})
	if err != nil {
		return err
	}
	defer attached.Close()
	return attached.Pin(path)
}

// replace changes the program of an attached hook, with no gap.
func (p *Programs) replace(hook string) error {
	pinned, err := link.LoadPinnedLink(p.guard.linkPath(hook), nil)
	if err != nil {
		return err
	}
	defer pinned.Close()
	return pinned.Update(p.collection.Programs[hook])
}

// detach ends a pinned link at once. Unpinning alone would leave that to the kernel's leisure.
func detach(path string) error {
	pinned, err := link.LoadPinnedLink(path, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer pinned.Close()
	if err := pinned.Detach(); err != nil {
		return err
	}
	return pinned.Unpin()
}

func (g *Guard) linkPath(hook string) string { return filepath.Join(g.dir, linkPrefix+hook) }

// cgroupOf returns the id of the cgroup that a hook is on, or 0.
func (g *Guard) cgroupOf(hook string) uint64 {
	info, err := g.describeLink(hook)
	if err != nil {
		return 0
	}
	return info.Cgroup().CgroupId
}

func (g *Guard) describeLink(hook string) (*link.Info, error) {
	pinned, err := link.LoadPinnedLink(g.linkPath(hook), nil)
	if err != nil {
		return nil, err
	}
	defer pinned.Close()
	info, err := pinned.Info()
	if err == nil && info.Cgroup() == nil {
		return nil, fmt.Errorf("%s is no cgroup's hook", g.linkPath(hook))
	}
	return info, err
}

func (g *Guard) isAttached(hook string, cgroupID uint64) bool {
	return cgroupID != 0 && g.cgroupOf(hook) == cgroupID
}

// HoldsACgroup reports whether packets are judged for any cgroup. A removed one keeps its hooks
// until its last socket has closed.
func (g *Guard) HoldsACgroup() bool { return g.cgroupOf(bpf.GuardProgEgress) != 0 }

// Hooks asks the kernel which hooks are on the cgroup with that id, and which are not.
func (g *Guard) Hooks(cgroupID uint64) (attached, missing []string) {
	for _, hook := range supportedHooks() {
		if g.isAttached(hook.name, cgroupID) {
			attached = append(attached, hook.name)
		} else if !hook.refusesNothing {
			missing = append(missing, hook.name)
		}
	}
	return attached, missing
}
