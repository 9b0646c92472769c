//go:build linux

// Package guard keeps one cgroup's guard in step with its policy: it stages and switches the
// kernel's tables, ends what a new policy refuses, holds watch mode's questions, and turns the
// kernel's reports into events.
//
// One lock orders changes, and nothing whose length an agent or a reader sets runs under it. That
// work is done by chores, each on a goroutine of its own. Everything else reads the state in force
// with no lock.
package guard

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/gateway/inspect"
	"github.com/egressd/egressd/internal/gateway/inspect/provider"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Options says what to guard, and how.
type Options struct {
	Group cgroup.Group
	// Name is what people know the guard by, if not by its cgroup: a run's name, or a pod.
	Name string
	// Small gives a new guard the smaller tables that suit one of many on a machine.
	Small bool

	// Sources is where Loaded came from, and where a reload reads it again.
	Sources config.Sources
	Loaded  config.Loaded
	// ReadOnce says that others than root can change a file, so none is read again.
	ReadOnce bool
	// Supplied says that Loaded.Layers comes from no file, and changes only through Replace.
	Supplied bool
	// TakeOver lets the guard be taken from a daemon that is running, with the flags that it has.
	TakeOver bool
	// Restart, if set, spells the command that starts the daemon again with these sources.
	Restart func(config.Sources) string

	// OnlyServed leaves the daemon's own network namespace without a gateway, and the cgroup
	// unwatched. The caller names each namespace with Guard.Serve.
	OnlyServed bool
	DNS        dns.Options
	// Host, if set, stands for this machine in place of the daemon's own network namespace.
	Host *Host

	// Secret gives the real values of the policy's secrets. If it is nil, they come
	// from their files and from this process's variables.
	Secret inspect.Source
	// Logins is the accounts to which the narrow presets hold the agent.
	Logins provider.Logins

	// Log must never block.
	Log zerolog.Logger
	// Hub gets the events. The caller closes it.
	Hub       *event.Hub
	NoHistory bool
}

// Host is a network namespace, by its cookie. Programs at its addresses may call the agent's servers.
type Host struct {
	Netns uint64
	Addrs []netip.Addr
}

// Process is what a guard needs of the daemon that holds it.
type Process interface {
	// Building makes room in memory for a policy of any size, until done is called.
	Building() (done func())
	// Changed is called after each change of policy, and at each deadline.
	Changed()
}

// Guard serves one cgroup.
type Guard struct {
	// Adopted says that the guard was there before, and Cut how many open connections it ended at the start.
	Adopted bool
	Cut     int

	options   Options // its Sources and Loaded are those of the start
	process   Process
	entry     registry.Entry
	started   time.Time
	isResumed bool // after a handover that failed
	group     atomic.Pointer[cgroup.Group]

	kernel   *loader.Guard
	identity loader.Daemon
	programs *loader.Programs // kept, to guard the cgroup at once if it is made again
	grants   *grants.Table
	gateways *gateway.Set
	prompts  prompts.Board

	record      record
	hostSockets hostSockets
	inspection  inspection
	watchers    watchers
	chores      chores

	inForce     atomic.Pointer[state]
	changing    sync.Mutex
	newDeadline chan struct{}

	lastWarning atomic.Pointer[string]
	ended       atomic.Int64 // connections that revoke has ended
	upkeep      context.Context
	endUpkeep   context.CancelFunc
	undo        []func() // run in reverse when the guard stops serving
}

// state is what is in force. It never changes: a change makes a new one.
type state struct {
	desired  desiredState
	policy   *policy.Policy
	revision uint64
	// beforeEdit is what the edit with this revision found in the flags and the temporary rules.
	beforeEdit *savedState
}

// Entry returns the guard's place in the registry.
func (g *Guard) Entry() registry.Entry { return g.entry }

// Started returns when this daemon began to serve the guard.
func (g *Guard) Started() time.Time { return g.started }

// Policy returns the policy as it stands now, with nothing whose deadline has passed.
func (g *Guard) Policy() *policy.Policy {
	p := g.inForce.Load().policy
	if p.NextLapse() == 0 { // nearly always, and then the clock need not be read
		return p
	}
	return p.At(boottime.Now())
}

// Options returns those that would start the guard again as it is now. Edits can take flags out of Sources.
func (g *Guard) Options() Options {
	o, desired := g.options, g.desired()
	o.Group, o.Sources, o.Loaded = g.cgroup(), desired.sources, desired.loaded
	return o
}

// Gateways returns the guard's gateways. After Release they still carry their connections.
func (g *Guard) Gateways() *gateway.Set { return g.gateways }

// Serve opens a gateway in the network namespace of a process, unless one is there.
func (g *Guard) Serve(pid int) error {
	served, err := g.gateways.Serve(pid, netns.Isolated)
	if !served && err == nil {
		return errors.New("the process has ended, or is in the daemon's own network namespace")
	}
	return err
}

// EndUpkeep ends the guard's chores, and waits for those under way. An agent can make that slow, so
// it is apart from Release: lookups and changes go on meanwhile.
func (g *Guard) EndUpkeep() {
	g.endUpkeep()
	g.chores.wait()
}

// Release stops serving, for another daemon to go on from the listeners that it returns. The relayed
// connections stay, with successor to decide for them, until Gateways is closed.
func (g *Guard) Release(successor gateway.Successor) (listeners []*os.File, err error) {
	g.EndUpkeep()
	g.changing.Lock()
	defer g.changing.Unlock()
	listeners, err = g.gateways.Release(successor)
	g.stop()
	return listeners, err
}

// Close stops serving. The guard stays in force.
func (g *Guard) Close() {
	g.EndUpkeep()
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.gateways != nil {
		g.gateways.Close()
	}
	g.stop()
}

// stop runs what later was given. The caller holds g.changing.
func (g *Guard) stop() {
	for _, undo := range slices.Backward(g.undo) {
		undo()
	}
	g.undo = nil
}

func (g *Guard) desired() desiredState { return g.inForce.Load().desired }

func (g *Guard) cgroup() cgroup.Group { return *g.group.Load() }

func (g *Guard) later(undo func()) { g.undo = append(g.undo, undo) }

// background runs work until the guard stops, which calls interrupt and then waits for it. Work
// must not make a change.
func (g *Guard) background(interrupt, work func()) {
	var running sync.WaitGroup
	running.Go(work)
	g.later(func() {
		interrupt()
		running.Wait()
	})
}

// warn logs a failure that leaves the guard shut. One that recurs with every connection is logged once.
func (g *Guard) warn(err error) {
	if err == nil {
		return
	}
	text := err.Error()
	if last := g.lastWarning.Swap(&text); last == nil || *last != text {
		g.options.Log.Warn().Msg(text)
	}
}
