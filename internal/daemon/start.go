//go:build linux

package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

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
