package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/loader"
)

// searchInterval is how long a new socket can go unnoticed where no hint tells of it.
const searchInterval = 100 * time.Millisecond

// maxGuardedCovers bounds the mounts that other agents' sockets can cost this sandbox. An agent
// that goes past it opens nothing but its own sockets.
const maxGuardedCovers = 1024

// hostSockets is the supervisor's part in closing the Unix sockets outside the guard. It goes
// by the guard's pinned rules, so it needs no daemon.
type hostSockets struct {
	kernel *loader.Guard
	search unixsockets.Search
	// sshAgent holds the bound names that are lent to the command.
	sshAgent []string
	// guardedCovers holds each path that was ever refused for a guarded holder.
	guardedCovers map[string]bool
}

// openSockets lends job the caller's ssh-agent. If the guard has only its cgroup's hooks, it
// also adds to the plan what to hide.
func openSockets(spec Spec, job cgroup.Group, p *plan) (_ *hostSockets, err error) {
	sshAgent, doubt := sshAgentNames(p.Env, p.Account)
	if doubt != nil && spec.Notify != nil {
		spec.Notify(printable.String(doubt.Error()))
	}
	guard := spec.Group
	s := &hostSockets{
		search: unixsockets.Search{Guard: guard, Everywhere: true}, sshAgent: sshAgent, guardedCovers: map[string]bool{},
	}
	if s.kernel, err = loader.Open(guard.Name); err != nil {
		return nil, err
	}
	err = s.kernel.LendSockets(job.ID, s.sshAgent, func(id uint64) bool { return slices.Contains(guard.IDs(), id) })
	if err == nil && s.kernel.Level() == loader.CgroupOnly {
		p.Hiding, err = s.planHiding()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *hostSockets) close() { s.kernel.Close() }

func (s *hostSockets) planHiding() (*hiding, error) {
	found, err := s.search.Find()
	if err != nil {
		return nil, err
	}
	named, err := s.kernel.NamedSockets()
	if err != nil {
		return nil, err
	}
	h := &hiding{Sockets: s.judge(found), Services: unixsockets.Services()}
	for _, socket := range found {
		if socket.Guard == 0 && len(socket.Paths) > 0 && s.refuses(socket) {
			h.Found = append(h.Found, socket.Paths...)
		}
	}
	// Landlock's scope has no exceptions. Without it the guard's hook refuses them, by name.
	opensAbstract := func(name string) bool { return (name == "" || name[0] == '@') && !s.refusesName(name, true) }
	h.Abstract = CanScopeAbstractSockets() && !slices.ContainsFunc(append(named, ""), opensAbstract)
	return h, nil
}

func (s *hostSockets) refusesName(name string, outside bool) bool {
	return s.kernel.SocketRuleFor(name).Refuses(outside, boottime.Now())
}

// refuses goes by the bound name, as the machine-wide hooks do, so that moving a socket into
// an exempt folder does not open it. A deny rule holds wherever the socket is.
func (s *hostSockets) refuses(socket unixsockets.Socket) bool {
	name := socket.Name
	if !filepath.IsAbs(name) { // no rule can name it otherwise
		name = socket.Paths[0]
	}
	return s.refusesName(name, socket.Outside && !slices.Contains(s.sshAgent, socket.Name)) ||
		slices.ContainsFunc(socket.Paths, func(path string) bool { return s.refusesName(path, false) })
}

func (s *hostSockets) judge(found []unixsockets.Socket) (paths socketPaths) {
	for _, socket := range found {
		if len(socket.Paths) == 0 {
			continue
		}
		if !s.refuses(socket) {
			paths.Open = append(paths.Open, socket.Paths...)
			continue
		}
		for _, path := range socket.Paths {
			if socket.Guard != 0 && len(s.guardedCovers) < maxGuardedCovers {
				s.guardedCovers[path] = true
			}
			if socket.Guard == 0 || s.guardedCovers[path] {
				paths.Refused = append(paths.Refused, path)
			}
		}
	}
	// The names only give refusals their events, and the daemon writes them too.
	_ = s.kernel.SetOutsideNames(unixsockets.OutsideNames(found))
	return paths
}

// keepHiding sends the init the result of each search, until stop is called.
func (s *hostSockets) keepHiding(p plan, send func(order)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if !sleep(ctx, armDelay) {
			return
		}
		hints := newHints("/tmp", "/var/tmp", os.TempDir(), p.Account.Home, filepath.Join(p.Account.Home, ".ssh"), p.Dir)
		defer hints.close()
		s.search.Watch(ctx, searchInterval, hints.bound, func(found []unixsockets.Socket, err error) {
			if err != nil {
				send(order{Failure: err.Error()})
				return
			}
			paths := s.judge(found)
			send(order{Sockets: &paths})
			for _, path := range paths.Refused {
				hints.watch(filepath.Dir(path))
			}
		})
	}()
	return func() {
		cancel()
		<-done
	}
}
