//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

// initialPIDNamespace is PROC_PID_INIT_INO.
const initialPIDNamespace = 0xeffffffc

// Inherit has the daemon before stop, and returns its gateways' listeners.
type Inherit func() ([]*os.File, error)

// New builds a guard's policy, and touches nothing. Start puts it in force.
func New(o Options, process Process) (*Guard, error) {
	g := &Guard{options: o, process: process, entry: registry.Entry{Name: o.Group.Name}, newDeadline: make(chan struct{}, 1)}
	g.options.Loaded = config.Loaded{} // it may be large, and a reload replaces it
	g.options.DNS.Texts = g.tellWhy
	g.group.Store(new(o.Group))
	g.upkeep, g.endUpkeep = context.WithCancel(context.Background())
	g.planChores()
	if len(o.Sources.Files) > 0 {
		o.Sources.Files = o.Loaded.Files // absolute, for the commands that read them with no daemon
	}
	first := &state{desired: desiredState{sources: o.Sources, loaded: o.Loaded}}
	var err error
	if first.policy, err = first.desired.build(); err != nil {
		return nil, err
	}
	g.inForce.Store(first)
	return g, nil
}

// Again returns a guard to Start in the place of one that has been released. It has the same
// policy, whatever has become of the files.
func (g *Guard) Again() (*Guard, error) {
	again, err := New(g.Options(), g.process)
	if err == nil {
		again.isResumed = true
	}
	return again, err
}

// Start guards the cgroup, or adopts its guard with no gap, and serves it until Close or Release.
// It takes ownership of kernel. If inherit is set, the daemon before is left serving until the
// kernel has verified the programs. After an error, a guard that was there is still in force.
func (g *Guard) Start(kernel *loader.Guard, inherit Inherit) (err error) {
	g.kernel, g.started = kernel, time.Now()
	g.later(kernel.Close)
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	verify := sync.OnceValues(kernel.Load)
	go verify() //nolint:errcheck // the calls below get the result
	g.later(func() {
		if programs, err := verify(); err == nil {
			programs.Close()
		}
	})
	var listeners []*os.File
	if inherit != nil {
		if _, err := verify(); err != nil {
			return err
		}
		if listeners, err = inherit(); err != nil {
			return err
		}
	}
	if err := g.open(listeners); err != nil {
		return err
	}
	if err := g.enforce(); err != nil {
		return err
	}
	if g.programs, err = verify(); err != nil {
		return err
	}
	// The maps are full before the hooks go on, so those never run on a half-made policy.
	if err := g.entry.Exclusively(func() error { return registry.Attach(kernel, g.programs, g.cgroup()) }); err != nil {
		return err
	}
	return g.serve()
}

// open readies the guard's parts, and changes no verdict.
func (g *Guard) open(listeners []*os.File) (err error) {
	if g.identity, err = g.identify(listeners); err != nil {
		return err
	}
	g.gateways, err = gateway.NewSet(gateway.Options{
		Guard: gatewayView{g}, Kernel: g.kernel, Tag: g.identity.Tag, DNS: g.options.DNS, Inherited: listeners,
	})
	if err != nil {
		return err
	}
	if err := g.restore(); err != nil {
		return err
	}
	g.startRecord()
	g.grants, err = grants.Open(g.kernel)
	return err
}

// identify keeps the tag of inherited listeners, which the kernel knows already.
func (g *Guard) identify(listeners []*os.File) (identity loader.Daemon, _ error) {
	home, err := netns.Home()
	if err != nil {
		return identity, err
	}
	var pids unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &pids); err != nil {
		return identity, fmt.Errorf("find the PID namespace: %w", err)
	}
	identity = loader.Daemon{Tag: loader.TagFor(g.cgroup().ID), Netns: home.Cookie}
	if g.options.Host != nil {
		identity.Netns = g.options.Host.Netns
	}
	if len(listeners) > 0 {
		identity.Tag, _ = gateway.TagOf(listeners[0])
	}
	if pids.Ino != initialPIDNamespace {
		identity.PIDNamespace = uint32(pids.Ino)
	}
	return identity, nil
}

// enforce puts the first policy in force.
func (g *Guard) enforce() error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if host := g.options.Host; host != nil {
		if err := g.kernel.SetLocalAddresses(host.Netns, host.Addrs); err != nil {
			return err
		}
	}
	first := g.inForce.Load()
	if err := g.switchTo(first, nil); err != nil {
		return err
	}
	if err := g.saveFirst(first.desired); err != nil {
		g.warn(fmt.Errorf("with no daemon running, edits will be refused: %w", err))
	}
	g.gateways.ForgetAnswers()
	if g.options.OnlyServed {
		return nil
	}
	return g.gateways.ServeHome()
}

func (g *Guard) serve() error {
	if err := errors.Join(g.kernel.ReportAllowed(false), g.gateways.AdmitOnlyTheGuard()); err != nil {
		return err
	}
	reports, err := g.kernel.Events()
	if err != nil {
		return err
	}
	g.followNamespaces()
	g.revoke()
	g.Cut = int(g.ended.Load())
	g.noteRestart()
	g.later(g.countLost)
	follow(g, reports, g.takeReport)
	g.keepDeadlines()
	g.watchHostSockets()
	g.record.meter.Store(sockets.NewMeter(g.kernel))
	g.startUpkeep()
	if !g.entry.IsRun() && !g.options.OnlyServed {
		g.watchCgroups()
	}
	return nil
}

// restore takes over the pause and the temporary rules of the daemon before. It also reads the
// files again if they have changed: an edit that came before the guard was claimed told no daemon.
func (g *Guard) restore() error {
	settings, err := g.kernel.Settings()
	if err != nil {
		return err
	}
	saved, err := readSaved(g.entry)
	if err != nil {
		g.warn(fmt.Errorf("the temporary rules are dropped: %w", err))
	}
	next := &state{desired: g.desired(), policy: g.inForce.Load().policy}
	desired := &next.desired
	desired.pauseUntil, desired.temporary = settings.PauseUntil, saved.rules()
	mustLoad := !g.isResumed && !g.options.Supplied && len(desired.loaded.Stale()) > 0
	if g.options.TakeOver && !g.isResumed && saved.Sources != nil && !saved.hasSources(desired.sources) {
		desired.sources, mustLoad = *saved.Sources, true
	}
	if mustLoad {
		if desired.loaded, err = config.Load(desired.sources); err != nil {
			return err
		}
	}
	if mustLoad || desired.pauseUntil != 0 || len(desired.temporary) > 0 {
		if next.policy, err = desired.build(); err != nil {
			return err
		}
	}
	g.inForce.Store(next)
	return nil
}

func (g *Guard) noteRestart() {
	if g.options.Restart != nil {
		g.warn(g.entry.SetRestart(g.options.Restart(g.desired().sources)))
	}
}

// Warnings returns what a user should hear about the policy in force.
func (g *Guard) Warnings() []string {
	s := g.inForce.Load()
	return slices.Concat(s.desired.loaded.Warnings, s.policy.Warnings(), g.secretWarnings())
}
