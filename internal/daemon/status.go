//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event/metrics"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Inspect reads a guard's status from the kernel alone. It needs root.
func Inspect(name string) (*control.Status, error) {
	kernel, err := loader.Open(name)
	if err != nil {
		return nil, err
	}
	defer kernel.Close()
	return inspect(kernel, name)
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

func inspect(kernel *loader.Guard, name string) (*control.Status, error) {
	group, groupErr := cgroup.Resolve(name)
	settings, settingsErr := kernel.Settings()
	counters, countersErr := kernel.Counters()
	memory, memoryErr := kernel.KernelMemory()
	if err := errors.Join(groupErr, settingsErr, countersErr, memoryErr); err != nil {
		return nil, err
	}
	status := &control.Status{
		Cgroup: name, Sealed: settings.Sealed, Mode: settings.Mode, Strict: settings.Strict, KernelBytes: memory,
		Counters: control.Counters{Allowed: counters.Allowed, Lost: counters.Lost},
	}
	status.Hooks, status.MissingHooks = kernel.Hooks(group.ID)
	status.Enforcing = len(status.MissingHooks) == 0
	if status.Paused = settings.PauseUntil > boottime.Now(); status.Paused {
		status.PausedUntil = boottime.Wall(settings.PauseUntil).Round(time.Second)
	}
	status.CgroupGone = group.ID == 0
	if names, _ := container.WithRawSockets(group); len(names) > 0 {
		status.Warnings = append(status.Warnings, RawSocketWarning(names))
	}
	return status, nil
}

// RawSocketWarning words the result of container.WithRawSockets.
func RawSocketWarning(names []string) string {
	const shown = 10
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return "with CAP_NET_RAW or CAP_NET_ADMIN, these can send packets that the guard never sees: " + list +
		"; start containers with --cap-drop=NET_RAW, and programs through `egressd run`"
}

func (d *Daemon) status() (*control.Status, error) {
	status, err := inspect(d.kernel, d.entry.Name)
	if err != nil {
		return nil, err
	}
	p, loaded, totals := d.Policy(), d.currentIntent().loaded, d.hub.Totals()
	status.Ready = true
	status.Counters.Refused, status.Counters.Audited, status.Counters.ByReason = totals.Refused(), totals.Sum(policy.Audit), totals.Counts
	status.Warnings = slices.Concat(status.Warnings, loaded.Warnings, p.Warnings())
	status.Daemon = &control.DaemonStatus{
		PID: os.Getpid(), Started: d.started.Round(time.Second), Grants: d.grants.Len(), Namespaces: len(d.outposts.all()),
		Questions: len(d.board.Questions()), Goroutines: runtime.NumGoroutine(), LiveBytes: liveBytes(),
	}
	status.Policy = describe(p)
	status.Policy.File, status.Policy.FileAbsent = loaded.File, loaded.Absent
	return status, nil
}

func describe(p *policy.Policy) *control.PolicyStatus {
	described := &control.PolicyStatus{
		Mode: sourced(*p.Mode), Strict: sourced(*p.Strict),
		Presets: mapped(p.Presets, sourced), Listen: mapped(p.Listen, sourced),
		Allow:  mapped(p.Rules[policy.AllowList], sourcedRule),
		Deny:   mapped(p.Rules[policy.DenyList], sourcedRule),
		Exempt: mapped(p.Rules[policy.ExemptList], sourcedRule),
	}
	if p.Proxy != nil {
		described.Proxy = new(sourcedRule(*p.Proxy))
	}
	if p.ManagedOnly != nil {
		described.ManagedOnly = &control.Sourced{Value: strconv.FormatBool(true), Source: p.ManagedOnly.Source.String()}
	}
	return described
}

func sourced[T any](setting policy.Setting[T]) control.Sourced {
	return control.Sourced{Value: fmt.Sprint(setting.Value), Source: setting.Source.String()}
}

func sourcedRule(rule policy.Rule) control.Sourced {
	described := control.Sourced{Value: rule.String(), Source: rule.Source.String()}
	if rule.Until != 0 {
		described.Until = boottime.Wall(rule.Until).Round(time.Second)
	}
	return described
}

func mapped[T any](items []T, convert func(T) control.Sourced) []control.Sourced {
	converted := make([]control.Sourced, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// Metrics returns the numbers for one scrape.
func (d *Daemon) Metrics() metrics.State {
	p := d.Policy()
	counters, err := d.kernel.Counters()
	_, missing := d.kernel.Hooks(d.cgroup().ID)
	return metrics.State{
		Cgroup: d.entry.Name, Mode: p.Mode.Value, Paused: p.Paused(), Enforcing: err == nil && len(missing) == 0,
		Rules: p.RuleCount(), Grants: d.grants.Len(), Allowed: counters.Allowed, Totals: d.hub.Totals(),
	}
}
