//go:build linux

// Package daemon joins the parts of a running guard: it keeps the kernel's tables in step with the
// policy, answers lookups and relayed connections, and turns the kernel's reports into events.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/ask"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/exits"
	"github.com/egressd/egressd/internal/grants"
	"github.com/egressd/egressd/internal/history"
	"github.com/egressd/egressd/internal/policyfile"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/internal/relay"
	"github.com/egressd/egressd/internal/sockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Options says what to guard, and how.
type Options struct {
	Group cgroup.Group
	// Sources is where Loaded came from, and where a reload reads it again.
	Sources policyfile.Sources
	Loaded  policyfile.Loaded
	// ReadOnce says that others than root can change the file, so it is never read again.
	ReadOnce bool
	// Restart, if set, spells the command that starts the daemon again with these sources.
	Restart func(policyfile.Sources) string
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
	restart  func(policyfile.Sources) string
	started  time.Time

	kernel   *loader.Guard
	identity loader.Daemon
	grants   *grants.Table
	outposts outposts
	recorded *event.Subscription // the history's
	programs *loader.Programs    // kept, to guard the cgroup at once if it is made again
	relay    relay.Relay
	board    ask.Board
	watchers watchers

	lastWarning atomic.Pointer[string]
	upgrading   atomic.Bool // the relay's connections outlive Close, and answer to the next daemon

	// live is the policy in force. Lookups and the relay read it without a lock.
	live  atomic.Pointer[policy.Policy]
	group atomic.Pointer[cgroup.Group]

	mu       sync.Mutex // orders changes of policy, and guards the fields below
	intent   intent
	nextDue  *time.Timer // fires when a temporary rule or the pause ends
	finder   exits.Finder
	refusing []string // the Unix sockets that the policy refuses

	crowded    chan struct{} // asks upkeep to evict grants
	proxyFound chan struct{} // asks it to end connections that went round the relay
	stopping   context.Context
	stop       context.CancelFunc
	undo       []func() // run in reverse by Close
}

// Start guards a cgroup, or adopts its guard with no gap, and serves it until Close.
// If it fails, a guard that was there stays in force, and no half-made one is left behind.
func Start(o Options) (_ *Daemon, err error) {
	d := &Daemon{
		entry: registry.Entry{Name: o.Group.Name}, log: o.Log, hub: o.Hub, readOnce: o.ReadOnce, started: time.Now(),
		intent: intent{sources: o.Sources, loaded: o.Loaded}, crowded: make(chan struct{}, 1), proxyFound: make(chan struct{}, 1),
		restart: o.Restart,
	}
	d.group.Store(&o.Group)
	d.stopping, d.stop = context.WithCancel(context.Background())
	if _, err := d.intent.build(); err != nil {
		return nil, err
	}
	if err := d.claim(o.Group); err != nil {
		return nil, err
	}
	for _, step := range []func() error{d.restore, d.record, d.enforce, d.serve} {
		if err := step(); err != nil {
			_, missing := d.kernel.Hooks(o.Group.ID)
			d.Close()
			if !d.Adopted && (len(missing) > 0 || d.entry.IsRun()) {
				return nil, errors.Join(err, discard(d.entry))
			}
			if len(missing) > 0 {
				return nil, fmt.Errorf("%w; %s is NOT fully guarded", err, o.Group.Name)
			}
			return nil, fmt.Errorf("%w; the guard on %s stays", err, o.Group.Name)
		}
	}
	d.noteRestart()
	return d, nil
}

func (d *Daemon) claim(group cgroup.Group) error {
	return registry.Exclusively(func() (err error) {
		if d.kernel, d.Adopted, err = pin(group); err != nil {
			return err
		}
		lock, err := d.entry.Claim()
		if err != nil {
			d.kernel.Close()
			return fmt.Errorf("%s is guarded and %w: use `egressd reload` to change its policy, or stop that daemon first", group.Name, err)
		}
		d.later(func() { lock.Close() })
		d.later(d.kernel.Close)
		return nil
	})
}

// record starts the history. A guard that cannot keep one still guards.
func (d *Daemon) record() error {
	if err := os.MkdirAll(history.Root, 0o750); err == nil {
		_ = registry.ShareWithReaders(history.Root, 0o750)
	}
	d.recorded = d.hub.Subscribe(false)
	d.background(d.hub.Close, func() { d.warn(history.Record(history.Path(d.entry.Name), d.recorded)) })
	return nil
}

// syncHistory waits, though not long under a flood, until the history holds all that has happened.
func (d *Daemon) syncHistory() {
	d.countLost()
	d.hub.Flush()
	for deadline := time.Now().Add(time.Second / 4); !d.recorded.CaughtUp() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// enforce fills the maps and only then attaches, so the hooks never run on a half-made policy.
func (d *Daemon) enforce() (err error) {
	type loaded struct {
		*loader.Programs
		err error
	}
	verified := make(chan loaded, 1)
	go func() {
		programs, err := d.kernel.Load()
		verified <- loaded{programs, err}
	}()
	err = d.prepare()
	programs := <-verified
	if programs.err != nil {
		return programs.err
	}
	d.programs = programs.Programs
	d.later(d.programs.Close)
	if err != nil {
		return err
	}
	return registry.Exclusively(func() error { return attach(d.kernel, d.programs, d.cgroup()) })
}

func (d *Daemon) prepare() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, err := d.intent.build()
	if err != nil {
		return err
	}
	d.live.Store(p)
	d.limitMemory()
	if d.grants, err = grants.Adopt(d.kernel, p); err != nil {
		return err
	}
	d.later(d.closeOutposts)
	if err := d.openHome(); err != nil {
		return err
	}
	return d.install(d.intent, p)
}

func (d *Daemon) serve() error {
	reports, err := d.kernel.Events()
	if err != nil {
		return err
	}
	d.later(func() { reports.Close() })
	if err := d.kernel.ReportAllowed(false); err != nil {
		return err
	}
	d.surveyNamespaces()
	d.Cut = d.revoke()
	server, err := control.Listen(d.entry, d)
	if err != nil {
		return err
	}
	d.later(server.Close)
	d.later(d.hub.Close)
	d.later(func() {
		if !d.upgrading.Load() {
			d.relay.Close()
		}
	})
	d.background(func() { d.warn(reports.Drain()) }, func() { d.readReports(reports) })
	d.background(d.stop, d.upkeep)
	if !d.entry.IsRun() {
		d.watchCgroups()
	}
	return nil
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
func (d *Daemon) Sources() policyfile.Sources { return d.currentIntent().sources }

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

func attach(kernel *loader.Guard, programs *loader.Programs, group cgroup.Group) error {
	if attached, _ := kernel.Hooks(group.ID); attached == nil && kernel.HoldsACgroup() {
		_ = sockets.EndUnsettled(kernel) // of the cgroup before; the new one must be guarded in any case
	}
	return programs.Attach(group.Path, group.ID, func() error {
		pids, err := group.Procs()
		sockets.AdoptOlder(kernel, pids)
		return err
	})
}
