//go:build linux

package guard

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event/metrics"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Status describes the guard. It waits for no change, and for nothing that an agent can make slow.
func (g *Guard) Status() (*control.Status, error) { return g.status(false) }

// BriefStatus is Status with no hash and only the start of each long list, so that it takes little
// longer for the largest policy.
func (g *Guard) BriefStatus() (*control.Status, error) { return g.status(true) }

func (g *Guard) status(isBrief bool) (*control.Status, error) {
	status, err := g.entry.Inspect(g.kernel)
	if err != nil {
		return nil, err
	}
	p, loaded, totals := g.Policy(), g.desired().loaded, g.options.Hub.Totals()
	status.Ready = true
	status.Counters.Refused, status.Counters.Audited, status.Counters.ByReason = totals.Refused(), totals.Sum(policy.Audit), totals.Counts
	status.Warnings = slices.Concat(g.hostSocketWarnings(), g.Warnings())
	status.Daemon = &control.DaemonStatus{
		PID: os.Getpid(), Started: g.started.Round(time.Second), Grants: g.grants.Len(), Namespaces: len(g.gateways.All()),
		Questions: len(g.prompts.Questions()),
	}
	status.Guard, status.Version = cmp.Or(g.options.Name, g.entry.Name), control.Version
	var hashing sync.WaitGroup
	if !isBrief {
		hashing.Go(func() { status.PolicyHash = p.Hash() })
	}
	defer hashing.Wait()
	for _, path := range loaded.Stale() {
		status.MarkStale(path + " has changed since it was read, and the change is not loaded: run `" + g.reloadCommand() + "`")
	}
	status.Policy = describe(p, isBrief)
	status.Policy.File, status.Policy.FileAbsent = loaded.File, loaded.Absent
	return status, nil
}

func (g *Guard) reloadCommand() string {
	if g.entry.IsRun() {
		return printable.Command("egressd", "reload", "--cgroup", g.entry.DisplayName())
	}
	return printable.Command("sudo", "egressd", "reload", "--cgroup", g.entry.Name)
}

func describe(p *policy.Policy, isBrief bool) *control.PolicyStatus {
	omitted := map[string]int{}
	rules := func(list policy.List, all []policy.Rule) []control.Sourced {
		described := []control.Sourced{}
		if !isBrief {
			described = slices.Grow(described, len(all))
		}
		for i := range all {
			if !isBrief || i < control.ShownRules || all[i].Until != 0 {
				described = append(described, sourcedRule(all[i]))
			}
		}
		if len(described) < len(all) {
			omitted[list.String()] = len(all) - len(described)
		}
		return described
	}
	described := &control.PolicyStatus{
		Mode: sourced(*p.Mode), Strict: sourced(*p.Strict),
		Presets: mapped(p.Presets, sourced), Listen: mapped(p.Listen, sourced),
		Allow:  rules(policy.AllowList, p.Current(policy.AllowList)),
		Deny:   rules(policy.DenyList, p.Rules[policy.DenyList]),
		Exempt: rules(policy.ExemptList, p.Rules[policy.ExemptList]),
		Repos:  mapped(p.Repos, sourced), Opaque: mapped(p.Opaque, sourcedRule), Quiet: mapped(p.Quiet, sourcedRule),
		Secrets: mapped(p.Secrets, func(s policy.Secret) control.Sourced {
			return control.Sourced{Value: s.String(), Source: s.Source.String()}
		}),
		Omitted: omitted,
	}
	if p.Inspect.Value {
		described.Inspect = new(sourced(*p.Inspect))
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
func (g *Guard) Metrics() metrics.State {
	p := g.Policy()
	counters, err := g.kernel.Counters()
	_, missing := g.kernel.Hooks(g.cgroup().ID)
	return metrics.State{
		Cgroup: g.entry.Name, Guard: g.options.Name, Mode: p.Mode.Value, Paused: p.Paused(), Enforcing: err == nil && len(missing) == 0,
		Rules: p.RuleCount(), Grants: g.grants.Len(), Allowed: counters.Allowed, Totals: g.options.Hub.Totals(),
	}
}
