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

// The hooks, in the order in which they are attached.
var (
	callHooks = []string{
		bpf.GuardProgSockCreate, bpf.GuardProgRecvmsg4, bpf.GuardProgRecvmsg6, bpf.GuardProgGetpeername4,
		bpf.GuardProgGetpeername6, bpf.GuardProgConnect4, bpf.GuardProgConnect6, bpf.GuardProgSendmsg4,
		bpf.GuardProgSendmsg6, bpf.GuardProgSetsockopt, bpf.GuardProgPostBind4, bpf.GuardProgPostBind6,
	}
	unixHooks   = []string{bpf.GuardProgConnectUnix, bpf.GuardProgSendmsgUnix}
	packetHooks = []string{bpf.GuardProgIngress, bpf.GuardProgEgress}
)

func supportedHooks() []string {
	if Supported().UnixPaths {
		return slices.Concat(callHooks, unixHooks, packetHooks)
	}
	return slices.Concat(callHooks, packetHooks)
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
		if hook == packetHooks[0] && !p.guard.isAttached(bpf.GuardProgEgress, cgroupID) {
			if err := beforePackets(); err != nil {
				return err
			}
		}
		if err := p.attach(hook, cgroup, cgroupID); err != nil {
			return fmt.Errorf("attach the %s hook: %w", hook, err)
		}
	}
	return nil
}

func (p *Programs) attach(hook string, cgroup *os.File, cgroupID uint64) error {
	program, path := p.collection.Programs[hook], p.guard.linkPath(hook)
	if p.guard.isAttached(hook, cgroupID) {
		pinned, err := link.LoadPinnedLink(path, nil)
		if err != nil {
			return err
		}
		defer pinned.Close()
		return pinned.Update(program)
	}
	if err := detach(path); err != nil { // left from a cgroup that is gone
		return err
	}
	// AttachCgroup could fall back to an attachment that cannot be pinned.
	attached, err := link.AttachRawLink(link.RawLinkOptions{
		Target: int(cgroup.Fd()), Program: program, Attach: p.hookTypes[hook],
	})
	if err != nil {
		return err
	}
	defer attached.Close()
	return attached.Pin(path)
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
	pinned, err := link.LoadPinnedLink(g.linkPath(hook), nil)
	if err != nil {
		return 0
	}
	defer pinned.Close()
	info, err := pinned.Info()
	if err != nil || info.Cgroup() == nil {
		return 0
	}
	return info.Cgroup().CgroupId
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
		if g.isAttached(hook, cgroupID) {
			attached = append(attached, hook)
		} else {
			missing = append(missing, hook)
		}
	}
	return attached, missing
}
