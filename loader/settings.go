package loader

import (
	"errors"
	"fmt"
	"time"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// Settings is what the kernel holds of a policy besides its rules.
type Settings struct {
	Mode       policy.Mode
	Strict     bool
	PauseUntil time.Duration // since boot
	// Sealed is true until a daemon has applied a policy.
	Sealed bool
	// Daemon is the one that applied it.
	Daemon Daemon
}

// Daemon tells the programs how to recognise the daemon.
type Daemon struct {
	Tag          uint32 // from TagFor; the priority of its listening sockets
	Netns        uint64 // its network namespace's cookie
	PIDNamespace uint32 // its PID namespace's inode, or 0 for the initial one
}

// TagFor returns the socket priority that marks the daemon of a cgroup.
func TagFor(cgroupID uint64) uint32 {
	const prefix, rest = 0xe6000000, 0x00ffffff
	return prefix | uint32(cgroupID)&rest
}

// EndPause ends a pause in a guard that has no daemon.
func (g *Guard) EndPause() error {
	return errors.Join(g.switchTo(func(settings *bpf.GuardSettings) { settings.PauseUntil = 0 }), g.endSocketPause())
}

// JudgeAgain has every open socket judged again at its next packet.
func (g *Guard) JudgeAgain() error { return g.switchTo(func(*bpf.GuardSettings) {}) }

// switchTo starts a new generation, whose settings are the present ones after edit.
func (g *Guard) switchTo(edit func(*bpf.GuardSettings)) error {
	return g.changeSwitches(func(switches *bpf.GuardSwitches) error {
		_, settings, err := g.current()
		if err != nil {
			return err
		}
		edit(&settings)
		switches.Generation++
		return g.maps[bpf.GuardMapSettings].Put(switches.Generation&1, &settings)
	})
}

// ReportAllowed says whether allowed connections make events too.
func (g *Guard) ReportAllowed(report bool) error {
	return g.changeSwitches(func(switches *bpf.GuardSwitches) error {
		switches.ReportAllowed = uint32(toFlag(report))
		return nil
	})
}

func (g *Guard) changeSwitches(change func(*bpf.GuardSwitches) error) error {
	g.switchMu.Lock()
	defer g.switchMu.Unlock()
	switches, _, err := g.current()
	if err != nil {
		return err
	}
	if err = change(&switches); err == nil {
		err = g.maps[bpf.GuardMapSwitches].Put(uint32(0), &switches)
	}
	if err != nil {
		return fmt.Errorf("write the guard's settings: %w", err)
	}
	return nil
}

func (g *Guard) current() (switches bpf.GuardSwitches, settings bpf.GuardSettings, err error) {
	if err = g.maps[bpf.GuardMapSwitches].Lookup(uint32(0), &switches); err == nil {
		err = g.maps[bpf.GuardMapSettings].Lookup(switches.Generation&1, &settings)
	}
	if err != nil {
		err = fmt.Errorf("read the guard's settings: %w", err)
	}
	return switches, settings, err
}

// Settings reads what is in force.
func (g *Guard) Settings() (Settings, error) {
	_, raw, err := g.current()
	return Settings{
		Mode: policy.Mode(raw.Mode), Strict: raw.Lenient == 0, PauseUntil: time.Duration(raw.PauseUntil), Sealed: raw.Tag == 0,
		Daemon: Daemon{Tag: raw.Tag, Netns: raw.HomeNetns, PIDNamespace: raw.PidNamespace},
	}, err
}

// Clear makes a guard that has no daemon refuse everything, as a new one does.
func (g *Guard) Clear() error {
	if err := g.Migrate(); err != nil {
		return err
	}
	grants, err := g.Grants()
	for _, grant := range grants {
		err = errors.Join(err, g.DeleteGrant(grant.Name, grant.Addr))
	}
	empty, emptyErr := policy.New()
	return errors.Join(err, emptyErr, g.Apply(empty, 0, Daemon{}))
}
