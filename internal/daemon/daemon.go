//go:build linux

// Package daemon is the process that serves guards, any number of them: their control sockets, the
// limit on its memory, and handing each over to the next process in an upgrade.
package daemon

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

// sweepEvery is how often a daemon looks for what killed `run` commands have left.
const sweepEvery = 5 * time.Second

// Daemon holds guards. It is safe for concurrent use, and no guard waits for another.
type Daemon struct {
	upgrade Upgrader
	memory  memory
	closed  chan struct{}

	mu     sync.Mutex
	guards map[string]*Served
}

// New returns a daemon with no guard. upgrade may be nil, if `egressd upgrade` cannot replace this process.
func New(upgrade Upgrader) *Daemon {
	// Only libraries use the standard logger. net/http gives it what a server sends unasked, which could hold a secret.
	log.SetOutput(io.Discard)
	d := &Daemon{upgrade: upgrade, closed: make(chan struct{}), guards: map[string]*Served{}}
	d.memory.guards = d.Guards
	go d.every(time.Second, d.memory.review)
	go d.every(sweepEvery, registry.SweepRuns)
	return d
}

func (d *Daemon) every(period time.Duration, do func()) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ticks:
			do()
		case <-d.closed:
			return
		}
	}
}

// Add guards a cgroup, or adopts its guard with no gap, and serves it. If it fails, a guard that
// was there stays in force, a daemon that was serving it goes on, and nothing half-made is left.
func (d *Daemon) Add(o guard.Options) (*Served, error) {
	defer d.memory.lift()()
	s := &Served{daemon: d, entry: registry.Entry{Name: o.Group.Name}, done: make(chan struct{})}
	g, err := guard.New(o, s)
	if err != nil {
		return nil, err
	}
	create := loader.Create
	if o.Small {
		create = loader.CreateSmall
	}
	pinned, err := registry.Pin(o.Group, create)
	if err != nil {
		return nil, err
	}
	g.Adopted, s.claim = pinned.Existed, pinned.Claim
	var before *predecessor
	if s.claim != nil || o.TakeOver {
		before = findPredecessor(s.entry)
	}
	if s.claim == nil && before == nil {
		pinned.Close()
		return nil, fmt.Errorf("%s is guarded and %w: use `egressd reload` to change its policy, or stop that daemon first", s.entry, registry.ErrHasDaemon)
	}
	if err := s.start(g, pinned, before); err != nil {
		return nil, abandon(s.entry, o, pinned.Existed, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.guards[s.entry.Name] = s
	return s, nil
}

// abandon removes a new guard that is not whole, and says what a failed start has left.
func abandon(entry registry.Entry, o guard.Options, existed bool, cause error) error {
	enforcing, _ := registry.IsEnforcing(o.Group)
	switch {
	case !existed && (!enforcing || entry.IsRun()):
		return errors.Join(cause, registry.Discard(entry))
	case !enforcing:
		return fmt.Errorf("%w; %s is NOT fully guarded", cause, entry)
	default:
		return fmt.Errorf("%w; the guard on %s stays", cause, entry)
	}
}

// Guards returns the guards that this process serves.
func (d *Daemon) Guards() []*Served {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.guards))
}

func (d *Daemon) forget(s *Served) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.guards[s.entry.Name] == s {
		delete(d.guards, s.entry.Name)
	}
}

// Remove stops serving the guard of a cgroup that has emptied or is gone, and removes the guard.
func (d *Daemon) Remove(cgroupName string) error {
	d.mu.Lock()
	s := d.guards[cgroupName]
	d.mu.Unlock()
	if s != nil {
		s.Close()
	}
	return registry.Discard(registry.Entry{Name: cgroupName})
}

// Close stops serving every guard. They all stay in force.
func (d *Daemon) Close() {
	close(d.closed)
	var closing sync.WaitGroup
	for _, s := range d.Guards() {
		closing.Go(s.Close)
	}
	closing.Wait()
}
