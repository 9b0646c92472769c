//go:build linux

// Package daemon joins the parts of a running guard: it keeps the kernel's tables in step with the
// policy, answers lookups and relayed connections, and turns the kernel's reports into events.
package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Options says what to guard, and how.
type Options struct {
	Group cgroup.Group
	// Sources is where Loaded came from, and where a reload reads it again.
	Sources config.Sources
	Loaded  config.Loaded
	// ReadOnce says that others than root can change the file, so it is never read again.
	ReadOnce bool
	// Restart, if set, spells the command that starts the daemon again with these sources.
	Restart func(config.Sources) string
	Log     zerolog.Logger
	// Hub gets the events. The daemon closes it.
	Hub *event.Hub
}

// Daemon serves one guard.
type Daemon struct {
	// Adopted says that the guard was there before, and Cut how many open connections it ended at the start.
	Adopted bool
	Cut     int

	entry    registry.Entry
	log      zerolog.Logger
	hub      *event.Hub
	readOnce bool
	restart  func(config.Sources) string
	started  time.Time

	kernel   *loader.Guard
	identity loader.Daemon
	grants   *grants.Table
	outposts outposts
	recorded *event.Subscription // the history's
	programs *loader.Programs    // kept, to guard the cgroup at once if it is made again
	relay    relay.Relay
	board    prompts.Board
	watchers watchers

	lastWarning atomic.Pointer[string]
	upgrading   atomic.Bool // the relay's connections outlive Close, and answer to the next daemon

	// live is the policy in force. Lookups and the relay read it without a lock.
	live  atomic.Pointer[policy.Policy]
	group atomic.Pointer[cgroup.Group]

	mu       sync.Mutex // orders changes of policy, and guards the fields below
	intent   intent
	nextDue  *time.Timer // fires when a temporary rule or the pause ends
	finder   unixsockets.Finder
	refusing []string // the Unix sockets that the policy refuses

	crowded    chan struct{} // asks upkeep to evict grants
	proxyFound chan struct{} // asks it to end connections that went round the relay
	stopping   context.Context
	stop       context.CancelFunc
	undo       []func() // run in reverse by Close
}

// Stopping is closed when `egressd detach` or `egressd upgrade` asks the daemon to end.
func (d *Daemon) Stopping() <-chan struct{} { return d.stopping.Done() }

// Close ends the daemon. The guard stays in force.
func (d *Daemon) Close() {
	d.stop()
	for i := len(d.undo) - 1; i >= 0; i-- {
		d.undo[i]()
	}
	d.undo = nil
}

// Policy returns the policy in force.
func (d *Daemon) Policy() *policy.Policy { return d.live.Load() }

// Sources returns where the policy comes from now. Edits can take flags out of it.
func (d *Daemon) Sources() config.Sources { return d.currentIntent().sources }

func (d *Daemon) noteRestart() {
	if d.restart != nil {
		d.warn(d.entry.SetRestart(d.restart(d.Sources())))
	}
}

func (d *Daemon) cgroup() cgroup.Group { return *d.group.Load() }

func (d *Daemon) later(undo func()) { d.undo = append(d.undo, undo) }

// background runs work until Close, which calls interrupt and then waits for it.
func (d *Daemon) background(interrupt, work func()) {
	var running sync.WaitGroup
	running.Go(work)
	d.later(func() {
		interrupt()
		running.Wait()
	})
}

// warn logs a failure that leaves the guard shut.
func (d *Daemon) warn(err error) {
	if err != nil {
		d.log.Warn().Msg(err.Error())
	}
}
