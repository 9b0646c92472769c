package container

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

const (
	// A runtime settles a container's capabilities some milliseconds before it starts the program,
	// and the kernel tells of neither step. So a new container is looked at often for a while.
	newcomerPoll     = time.Millisecond
	newcomerPatience = 5 * time.Second
	maxNewcomers     = 64

	sweepInterval = 5 * time.Second
	// sweepRest keeps a sweep of very many processes to a small part of one processor.
	sweepRest = 20
)

// Warden stops the containers in a cgroup that could send packets past its guard. Where the
// machine-wide hooks run, they kill most such containers first, and with no race.
type Warden struct {
	Group cgroup.Group
	// Fatal holds the capabilities with which a container must not run.
	Fatal Capabilities
	// Stopped is told of each container that was killed, or that could not be.
	Stopped func(name string, pid int, held Capabilities, err error)
	// Swept is told, every few seconds, what else holds such a capability.
	Swept func(names []string)
	// Hosts is kept up to date. Met is called when it has a new container's, and after each sweep.
	Hosts *AddedHosts
	Met   func()
}

// Run returns when ctx ends.
func (w Warden) Run(ctx context.Context) error {
	watch, err := cgroup.NewWatch(w.Group)
	if err == nil {
		context.AfterFunc(ctx, watch.Close)
		go w.meetNewcomers(ctx, watch)
	}
	for ctx.Err() == nil {
		began := time.Now()
		processes, _ := rawProcesses(w.Group, w.Fatal) // the next sweep tries again
		rest := max(sweepInterval, sweepRest*time.Since(began))
		w.Swept(namesOf(ctx, w.stop(ctx, processes)))
		w.Hosts.forgetEnded()
		for _, where := range enginesContainers(w.Group) {
			w.Hosts.learn(ctx, where)
		}
		w.Met()
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
	}
	return err
}

func (w Warden) meetNewcomers(ctx context.Context, watch *cgroup.Watch) {
	type newcomer struct {
		group cgroup.Group
		since time.Time
	}
	var newcomers []newcomer
	for {
		made, open := watch.Next(time.Duration(min(len(newcomers), 1)) * newcomerPoll)
		if !open {
			return
		}
		for _, group := range made {
			if where := locate(group.Name); where.group == group.Name && !where.monitor && len(newcomers) < maxNewcomers {
				newcomers = append(newcomers, newcomer{group, time.Now()})
				if madeByRoot(group.Path) {
					go func() { w.Hosts.learn(ctx, where); w.Met() }()
				}
			}
		}
		newcomers = slices.DeleteFunc(newcomers, func(n newcomer) bool {
			return w.meet(ctx, n.group) || time.Since(n.since) > newcomerPatience
		})
	}
}

// meet reports whether a new container's fate is settled.
func (w Warden) meet(ctx context.Context, group cgroup.Group) bool {
	pids, _ := group.Procs()
	for _, pid := range pids[:min(len(pids), 4)] { // the runtime's own processes come first
		if p, err := examine(pid, w.Fatal); err == nil && p.isContainers() {
			if p.held != 0 && !p.reachesNetwork() {
				return false // it may be given one yet
			}
			return p.held == 0 || len(w.stop(ctx, []process{p})) == 0
		}
	}
	return false
}

// stop kills the containers of those processes that an engine started, and returns the others.
func (w Warden) stop(ctx context.Context, processes []process) (others []process) {
	stopped := map[place]bool{}
	for _, p := range processes {
		if stopped[p.container] || !p.isContainers() {
			continue
		}
		stopped[p.container] = true
		group, err := cgroup.Resolve(p.container.group)
		if err == nil {
			err = group.Kill()
		}
		go func() { w.Stopped(nameOf(ctx, p.container), p.pid, p.held, err) }() // the engine is slow to answer just now
	}
	return slices.DeleteFunc(processes, func(p process) bool { return stopped[p.container] })
}

// madeByRoot tells a cgroup of root's engine from one that an agent has named like it.
func madeByRoot(dir string) bool {
	var st unix.Stat_t
	return unix.Stat(dir, &st) == nil && st.Uid == 0
}

// enginesContainers lists the containers of root's engines in a group.
func enginesContainers(group cgroup.Group) (places []place) {
	_ = filepath.WalkDir(group.Path, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // groups come and go
		}
		where := locate(group.Name + dir[len(group.Path):])
		if where.id == "" {
			return nil
		}
		if !where.monitor && madeByRoot(dir) {
			places = append(places, where)
		}
		return filepath.SkipDir
	})
	return places
}
