//go:build linux

package registry

import (
	"errors"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
)

// Inspect reads a guard's status from the kernel alone. It needs root.
func Inspect(name string) (*control.Status, error) {
	kernel, err := loader.Open(name)
	if err != nil {
		return nil, err
	}
	defer kernel.Close()
	return Entry{name}.Inspect(kernel)
}

// IsEnforcing reports whether every hook is on the group. It needs root.
func IsEnforcing(group cgroup.Group) (bool, error) {
	kernel, err := loader.Open(group.Name)
	if err != nil {
		return false, err
	}
	defer kernel.Close()
	_, missing := kernel.Hooks(group.ID)
	return len(missing) == 0, nil
}

// Inspect is the function of that name, for a guard that is open.
func (e Entry) Inspect(kernel *loader.Guard) (*control.Status, error) {
	group, groupErr := cgroup.Resolve(e.Name)
	settings, settingsErr := kernel.Settings()
	counters, countersErr := kernel.Counters()
	memory, memoryErr := kernel.KernelMemory()
	if err := errors.Join(groupErr, settingsErr, countersErr, memoryErr); err != nil {
		return nil, err
	}
	status := &control.Status{
		Cgroup: e.Name, CgroupGone: group.ID == 0, Restart: e.Restart(),
		Sealed: settings.Sealed, Mode: settings.Mode, Strict: settings.Strict, KernelBytes: memory,
		Counters: control.Counters{Allowed: counters.Allowed, Lost: counters.Lost},
	}
	status.Hooks, status.MissingHooks = kernel.Hooks(group.ID)
	status.Enforcement = kernel.Level().String()
	status.Enforcing = len(status.MissingHooks) == 0
	if status.Paused = settings.PauseUntil > boottime.Now(); status.Paused {
		status.PausedUntil = boottime.Wall(settings.PauseUntil).Round(time.Second)
	}
	return status, nil
}
