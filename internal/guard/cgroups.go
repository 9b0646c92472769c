//go:build linux

package guard

import (
	"fmt"
	"sync"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/registry"
)

// A container's cgroup appears before its network namespace, and that before its first program.
// The kernel tells of neither step, so a new cgroup is looked at often for a while.
const (
	newCgroupPoll     = time.Millisecond
	newCgroupPatience = 5 * time.Second
	maxNewCgroups     = 64
)

// watchCgroups acts at once when the guarded cgroup is made again, or a container starts below it.
func (g *Guard) watchCgroups() {
	watch, err := cgroup.NewWatch(g.cgroup())
	if err != nil {
		g.warn(fmt.Errorf("a new container's first lookup may fail: %w", err))
		return
	}
	slots := make(chan struct{}, maxNewCgroups)
	g.background(watch.Close, func() {
		var polling sync.WaitGroup
		defer polling.Wait()
		for open := true; open; {
			var made []cgroup.Group
			made, open = watch.Next(0)
			for _, group := range made {
				if group.Name == g.entry.Name {
					g.chores.followCgroup.request()
				} else if !group.IsJob() && len(slots) < cap(slots) {
					slots <- struct{}{}
					polling.Go(func() {
						defer func() { <-slots }()
						g.serveNewCgroup(group)
					})
				}
			}
		}
	})
}

// serveNewCgroup serves a namespace even before it has a network. It gets no answers until it has one.
func (g *Guard) serveNewCgroup(group cgroup.Group) {
	for since := time.Now(); time.Since(since) < newCgroupPatience && g.upkeep.Err() == nil; {
		looked := time.Now()
		pids, _ := group.Procs()
		for _, pid := range pids {
			if served, err := g.gateways.Serve(pid, netns.Isolated); served || err != nil {
				g.warn(err)
				return
			}
		}
		awaitAtMost(g.upkeep.Done(), max(newCgroupPoll, restFactor*time.Since(looked)))
	}
}

// followCgroup attaches again if the cgroup was removed and has been made anew.
func (g *Guard) followCgroup() {
	if _, remade, _ := g.remadeCgroup(); !remade { // nearly always, and then no lock is needed
		return
	}
	g.warn(g.entry.Exclusively(func() error {
		current, remade, err := g.remadeCgroup()
		if !remade {
			return err
		}
		if err := registry.Attach(g.kernel, g.programs, current); err != nil {
			return fmt.Errorf("%s was made again and is NOT guarded: %w", current.Name, err)
		}
		g.group.Store(&current)
		g.options.Log.Info().Msgf("%s was made again, and is guarded again", current.Name)
		return nil
	}))
	g.chores.revoke.request()
}

// remadeCgroup returns the cgroup at the guard's path, and whether it is another than the guarded one.
func (g *Guard) remadeCgroup() (current cgroup.Group, remade bool, err error) {
	current, err = cgroup.Resolve(g.cgroup().Path)
	return current, err == nil && current.ID != 0 && current.ID != g.cgroup().ID, err
}
