//go:build linux

package registry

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
	"github.com/egressd/egressd/loader"
)

// Pinned is an open guard, whose hooks may not be attached yet.
type Pinned struct {
	Entry
	Kernel *loader.Guard
	// Existed says that the guard was there before.
	Existed bool
	// Claim makes its holder the guard's one daemon. It is nil if a running daemon has it.
	Claim *os.File
}

// Close releases the handle and the claim. The guard stays.
func (p *Pinned) Close() {
	p.Kernel.Close()
	p.Claim.Close()
}

// Pin opens a cgroup's guard, listing it and making its maps with create if need be.
func Pin(group cgroup.Group, create func(name string) (*loader.Guard, error)) (p *Pinned, err error) {
	err = Entry{group.Name}.Exclusively(func() error {
		p, err = pin(group, create)
		return err
	})
	return p, err
}

// pin is Pin for a caller that is inside Entry.Exclusively.
func pin(group cgroup.Group, create func(string) (*loader.Guard, error)) (*Pinned, error) {
	p := &Pinned{Entry: Entry{group.Name}}
	err := amongAllGuards(func() (err error) {
		guards := List()
		if err := checkGuardable(group, guards); err != nil {
			return err
		}
		p.Existed = slices.Contains(guards, p.Entry)
		if p.Kernel, err = create(group.Name); err == nil {
			err = p.Add()
		}
		if err == nil {
			if p.Claim, err = p.claim(); errors.Is(err, ErrHasDaemon) {
				return nil
			}
		}
		if err != nil && p.Kernel != nil {
			p.Kernel.Close()
		}
		if err != nil && !p.Existed {
			err = errors.Join(err, p.unpin(loader.Remove))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func checkGuardable(group cgroup.Group, guards []Entry) error {
	if group.Name == "" {
		return errors.New("the root cgroup holds the whole machine: name the agent's own, such as agent.slice")
	}
	self, err := cgroup.Of(os.Getpid())
	// A user names the cgroups above a run's, and a guard that cannot be found by name is never swept.
	_, nameErr := cgroup.Resolve(group.Name)
	if err := errors.Join(err, nameErr, loader.CheckName(group.Name)); err != nil {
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

// Attach puts a guard's hooks on a cgroup. The caller is inside Entry.Exclusively.
func Attach(kernel *loader.Guard, programs *loader.Programs, group cgroup.Group) error {
	if attached, _ := kernel.Hooks(group.ID); attached == nil && kernel.HoldsACgroup() {
		_ = sockets.EndUnsettled(kernel) // of the cgroup before; the new one must be guarded in any case
	}
	return programs.Attach(group.Path, group.ID, func() error {
		// A run has made no socket yet. One that it inherits must get no state, which recycling would keep.
		if group.IsRun() {
			return nil
		}
		pids, err := group.Procs()
		sockets.AdoptOlder(kernel, pids)
		return err
	})
}

// WithoutDaemon calls f while the guard has no daemon, and none can start. It returns ErrHasDaemon
// if one is running.
func (e Entry) WithoutDaemon(f func() error) error { return e.Exclusively(e.claiming(f)) }

// claiming returns f, wrapped in a claim on the guard.
func (e Entry) claiming(f func() error) func() error {
	return func() error {
		claim, err := e.claim()
		if errors.Is(err, ErrHasDaemon) {
			return err
		}
		defer claim.Close() // a guard that has only its pins left has no file to claim
		return f()
	}
}

// Detach ends a guard's daemon, if it has one, and removes the guard.
func Detach(entry Entry) error {
	const patience, poll = 10 * time.Second, 5 * time.Millisecond
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		err := entry.WithoutDaemon(func() error { return entry.unpin(loader.Remove) })
		if !errors.Is(err, ErrHasDaemon) {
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
func Resume(entry Entry) error {
	err := entry.WithoutDaemon(func() error {
		kernel, err := loader.Open(entry.Name)
		if err != nil {
			return err
		}
		defer kernel.Close()
		return kernel.EndPause()
	})
	if errors.Is(err, ErrHasDaemon) {
		return fmt.Errorf("%s stays paused, as %w but does not answer: kill it, and resume again", entry.Name, err)
	}
	return err
}

// Discard removes the guard of a cgroup that has emptied, unless one of its sockets still needs it.
func Discard(entry Entry) error {
	return entry.WithoutDaemon(func() error { return entry.retire(loader.Remove) })
}

// Recycle is Discard for the guard of this process's own run, whose programs a later run may take over.
func Recycle(entry Entry) error {
	return entry.WithoutDaemon(func() error { return entry.retire(loader.Recycle) })
}

// SweepRuns removes the cgroups and guards that killed `run` commands have left. What it cannot
// remove is tried again by the next sweep. It waits for no guard's lock: a run that is starting looks
// like one that has ended, and its user may have suspended it.
func SweepRuns() {
	for _, entry := range All() {
		if entry.isEndedRun() && !entry.HasDaemon() {
			_ = entry.unlessBusy(entry.claiming(func() error {
				group, err := cgroup.Resolve(entry.Name)
				if err == nil {
					err = group.Destroy()
				}
				if err != nil {
					return err
				}
				return entry.retire(loader.Remove)
			}))
		}
	}
}

func (e Entry) retire(remove func(name string) error) error {
	if kernel, err := loader.Open(e.Name); err == nil {
		defer kernel.Close()
		if err := sockets.EndUnsettled(kernel); err != nil && kernel.HoldsACgroup() {
			return fmt.Errorf("the guard on %s stays until its last socket has closed: %w", e.Name, err)
		}
	}
	return e.unpin(remove)
}

func (e Entry) unpin(remove func(name string) error) error {
	if err := remove(e.Name); err != nil && !errors.Is(err, loader.ErrNotPinned) {
		return fmt.Errorf("remove the guard on %s: %w", e.Name, err)
	}
	return e.Remove()
}
