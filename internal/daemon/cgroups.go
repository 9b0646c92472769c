//go:build linux

package daemon

import (
	"fmt"
	"slices"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/registry"
)

// A container's cgroup appears before its network namespace, and that before its first program.
// The kernel tells of neither step, so a new cgroup is looked at often for a while.
const (
	newcomerPoll     = time.Millisecond
	newcomerPatience = 5 * time.Second
	maxNewcomers     = 64
)

type newcomer struct {
	group cgroup.Group
	since time.Time
}

// watchCgroups acts at once when the guarded cgroup is made again, or a container starts below it.
func (d *Daemon) watchCgroups() {
	watch, err := cgroup.NewWatch(d.cgroup())
	if err != nil {
		d.warn(fmt.Errorf("a new container's first lookup may fail: %w", err))
		return
	}
	d.background(watch.Close, func() {
		var newcomers []newcomer
		for {
			var wait time.Duration
			if len(newcomers) > 0 {
				wait = newcomerPoll
			}
			made, open := watch.Next(wait)
			if !open {
				return
			}
			for _, group := range made {
				if group.Name == d.entry.Name {
					d.followCgroup()
				} else if !group.IsJob() && len(newcomers) < maxNewcomers {
					newcomers = append(newcomers, newcomer{group, time.Now()})
				}
			}
			newcomers = slices.DeleteFunc(newcomers, d.welcome)
		}
	})
}

// welcome reports whether it is done with a new cgroup. It serves a namespace that has no network
// yet, which stays isolated until it has one: see outpost.Judge.
func (d *Daemon) welcome(n newcomer) bool {
	pids, _ := n.group.Procs()
	return slices.ContainsFunc(pids, func(pid int) bool { return d.visit(pid, netns.Isolated) }) ||
		time.Since(n.since) > newcomerPatience
}

// followCgroup attaches again if the cgroup was removed and has been made anew.
func (d *Daemon) followCgroup() {
	if _, remade, _ := d.remadeCgroup(); !remade { // nearly always, and then no lock is needed
		return
	}
	d.warn(registry.Exclusively(func() error {
		current, remade, err := d.remadeCgroup()
		if !remade {
			return err
		}
		if err := attach(d.kernel, d.programs, current); err != nil {
			return fmt.Errorf("%s was made again and is NOT guarded: %w", current.Name, err)
		}
		d.group.Store(&current)
		d.log.Info().Msgf("%s was made again, and is guarded again", current.Name)
		return nil
	}))
	d.revoke()
}

// remadeCgroup returns the cgroup at the guard's path, and whether it is another than the guarded one.
func (d *Daemon) remadeCgroup() (current cgroup.Group, remade bool, err error) {
	current, err = cgroup.Resolve(d.cgroup().Path)
	return current, err == nil && current.ID != 0 && current.ID != d.cgroup().ID, err
}
