//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// pin opens a cgroup's guard, making it if need be. The caller is inside registry.Exclusively.
func pin(group cgroup.Group) (kernel *loader.Guard, existed bool, err error) {
	guards := sweepRuns()
	if err := checkGuardable(group, guards); err != nil {
		return nil, false, err
	}
	entry := registry.Entry{Name: group.Name}
	existed = slices.Contains(guards, entry)
	if kernel, err = loader.Create(group.Name); err == nil {
		if err = entry.Add(); err != nil {
			kernel.Close()
		}
	}
	if err != nil && !existed {
		err = errors.Join(err, remove(entry))
	}
	return kernel, existed, err
}

func checkGuardable(group cgroup.Group, guards []registry.Entry) error {
	if group.Name == "" {
		return errors.New("the root cgroup holds the whole machine: name the agent's own, such as agent.slice")
	}
	self, err := cgroup.Of(os.Getpid())
	if err := errors.Join(err, loader.CheckName(group.Name)); err != nil {
		return err
	}
	if group.Contains(self) {
		return fmt.Errorf("%s holds egressd itself, which must stay outside: run it from another cgroup", group.Name)
	}
	for _, guard := range guards {
		other := cgroup.Group{Name: guard.Name}
		if other.Contains(self) {
			return fmt.Errorf("egressd is itself under the guard on %s: run it from outside", other.Name)
		}
		if other.Name != group.Name && (other.Contains(group) || group.Contains(other)) {
			return fmt.Errorf("%s overlaps the guard on %s, and guards do not nest: use that one, or detach it", group.Name, other.Name)
		}
	}
	return nil
}

// sweepRuns removes the guards that killed `run` commands left, and returns those that remain.
func sweepRuns() []registry.Entry {
	live := registry.List()
	for _, entry := range registry.All() {
		if slices.Contains(live, entry) {
			continue
		}
		if lock, err := entry.Claim(); !errors.Is(err, registry.ErrHasDaemon) {
			_ = retire(entry) // the next sweep tries again
			lock.Close()
		}
	}
	return live
}

// Seal pins a guard that refuses everything, unless a whole one is on the cgroup already, and
// reports whether it did. It needs no daemon, and does not disturb one.
func Seal(group cgroup.Group) (sealed bool, err error) {
	err = registry.Exclusively(func() error {
		kernel, existed, err := pin(group)
		if err != nil {
			return err
		}
		defer kernel.Close()
		if _, missing := kernel.Hooks(group.ID); len(missing) == 0 {
			return nil
		}
		if err = seal(kernel, group); err != nil && !existed {
			err = errors.Join(err, remove(registry.Entry{Name: group.Name}))
		}
		sealed = err == nil
		return err
	})
	return sealed, err
}

func seal(kernel *loader.Guard, group cgroup.Group) error {
	lock, err := registry.Entry{Name: group.Name}.Claim()
	if err == nil { // with no daemon, what the maps hold is an earlier cgroup's
		defer lock.Close()
		if err := errors.Join(kernel.Clear(), kernel.SetUnixRules(defaultUnixRules(group))); err != nil {
			return err
		}
	}
	programs, err := kernel.Load()
	if err != nil {
		return err
	}
	defer programs.Close()
	return attach(kernel, programs, group)
}

func defaultUnixRules(group cgroup.Group) map[string]loader.UnixRule {
	empty, _ := policy.New() // no rule, no error
	found, _ := new(unixsockets.Finder).Find(group)
	return unixRules(empty, found)
}

// DefaultExits returns the Unix sockets that a guard with no policy refuses.
func DefaultExits(group cgroup.Group) []string { return refusedPaths(defaultUnixRules(group)) }

// IsExit reports whether a Unix socket is that of a service which would act for an agent in group.
func IsExit(group cgroup.Group, path string) bool { return slices.Contains(DefaultExits(group), path) }

// Detach ends a guard's daemon, if it has one, and removes the guard.
func Detach(entry registry.Entry) error {
	const patience, poll = 10 * time.Second, 5 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		err := registry.Exclusively(func() error {
			lock, err := entry.Claim()
			if errors.Is(err, registry.ErrHasDaemon) {
				return err
			}
			defer lock.Close()
			return remove(entry)
		})
		if !errors.Is(err, registry.ErrHasDaemon) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s stays guarded, as %w and will not end: kill it, and detach again", entry.Name, err)
		}
		_, err = control.Call(entry, control.Request{Op: control.OpStop}) // it may be starting, or ending
		if stopped, isStopped := errors.AsType[*control.StoppedError](err); isStopped {
			_ = unix.Kill(stopped.PID, unix.SIGCONT)
		}
	}
}

// Resume ends the pause of a guard that has no daemon.
func Resume(entry registry.Entry) error {
	return registry.Exclusively(func() error {
		lock, err := entry.Claim()
		if err != nil {
			return fmt.Errorf("%s stays paused, as %w but does not answer: kill it, and resume again", entry.Name, err)
		}
		defer lock.Close()
		kernel, err := loader.Open(entry.Name)
		if err != nil {
			return err
		}
		defer kernel.Close()
		return kernel.EndPause()
	})
}

// Discard removes the guard of a daemon that has been closed.
func (d *Daemon) Discard() error { return discard(d.entry) }

func discard(entry registry.Entry) error {
	return registry.Exclusively(func() error { return retire(entry) })
}

// retire removes the guard of a cgroup that has emptied, unless one of its sockets still needs it.
func retire(entry registry.Entry) error {
	if kernel, err := loader.Open(entry.Name); err == nil {
		defer kernel.Close()
		if err := sockets.EndUnsettled(kernel); err != nil && kernel.HoldsACgroup() {
			return fmt.Errorf("the guard on %s stays until its last socket has closed: %w", entry.Name, err)
		}
	}
	return remove(entry)
}

func remove(entry registry.Entry) error {
	if err := loader.Remove(entry.Name); err != nil && !errors.Is(err, loader.ErrNotPinned) {
		return fmt.Errorf("remove the guard on %s: %w", entry.Name, err)
	}
	return entry.Remove()
}
