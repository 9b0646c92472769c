// Package policy holds egressd's rules and the one function that decides on them.
//
// It is pure: it has no kernel, network, clock or logger. A Policy never changes once it is
// built, so any number of goroutines may use it.
package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Policy is a set of layers, merged and indexed.
type Policy struct {
	// Layer is the merged result. Mode, Strict and Inspect are never nil, and Rules leaves out the
	// presets' hosts.
	Layer
	// Ignored holds the sources of the settings that a managed-only layer shut out.
	Ignored []Source

	presets   []Rule // in the form that Inspect gives them
	overruled []string
	deadlines deadlines
	index     *index
	hash      func() string
	// hasRequestRules says that a rule, a preset's included, has a method or a path.
	hasRequestRules bool
	inspection
}

// DefaultSource is the source of a setting that no layer gave.
var DefaultSource = Source{File: "default"}

// New merges layers. Lists are joined; on other settings a later layer wins, and a managed
// one wins over all. Temporary rules count until [Policy.At] is past their deadline.
func New(layers ...Layer) (*Policy, error) {
	p := &Policy{Layer: Layer{
		Mode:    &Setting[Mode]{ModeLock, DefaultSource},
		Strict:  &Setting[bool]{true, DefaultSource},
		Inspect: &Setting[bool]{false, DefaultSource},
	}}
	var managedSecrets []Secret
	for _, layer := range layers {
		if !layer.Managed {
			continue
		}
		if managedSecrets = append(managedSecrets, layer.Secrets...); layer.ManagedOnly != nil && layer.ManagedOnly.Value {
			p.ManagedOnly = layer.ManagedOnly
		}
	}
	for _, managed := range []bool{false, true} {
		for _, layer := range layers {
			if layer.Managed == managed {
				p.merge(layer, managedSecrets)
			}
		}
	}
	p.hash = sync.OnceValue(p.computeHash)
	return p, errors.Join(p.buildInspection(), p.buildIndex())
}

func (p *Policy) merge(layer Layer, managedSecrets []Secret) {
	if p.ManagedOnly != nil && !layer.Managed {
		p.Ignored = append(slices.Clip(p.Ignored), layer.widenings()...)
		layer = layer.narrowings()
		// A second secret for a managed secret's host would let another account in there.
		layer.Secrets = slices.DeleteFunc(slices.Clone(layer.Secrets), func(secret Secret) bool {
			widens := slices.ContainsFunc(managedSecrets, secret.sharesHosts)
			if widens {
				p.Ignored = append(p.Ignored, secret.Source)
			}
			return widens
		})
	}
	p.Mode = override(p, "mode", p.Mode, layer.Mode, layer.Managed)
	p.Strict = override(p, "strict", p.Strict, layer.Strict, layer.Managed)
	p.Inspect = override(p, "inspect", p.Inspect, layer.Inspect, layer.Managed)
	if layer.Proxy != nil {
		p.Proxy = layer.Proxy
	}
	p.Presets = join(p.Presets, layer.Presets)
	p.Listen = join(p.Listen, layer.Listen)
	p.Repos = join(p.Repos, layer.Repos)
	p.Opaque = join(p.Opaque, layer.Opaque)
	p.Quiet = join(p.Quiet, layer.Quiet)
	p.Secrets = join(p.Secrets, layer.Secrets)
	for _, list := range Lists {
		p.Rules[list] = join(p.Rules[list], layer.Rules[list])
	}
}

func override[T comparable](p *Policy, key string, old, next *Setting[T], managed bool) *Setting[T] {
	if next == nil {
		return old
	}
	if managed && old.Source != DefaultSource && old.Value != next.Value {
		p.overruled = append(p.overruled, fmt.Sprintf("%s: ignored, as %s sets %s to %v", old.Source, next.Source, key, next.Value))
	}
	return next
}

// join never writes to a layer's slice, and shares it where it is the only one: lists can be large.
func join[T any](first, second []T) []T {
	if len(first) == 0 {
		return second
	}
	return append(slices.Clip(first), second...)
}

func (p *Policy) buildIndex() error {
	var problems []error
	for _, name := range p.Presets {
		preset, err := FindPreset(name.Value)
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name.Source, err))
		}
		p.presets = append(p.presets, p.presetRules(preset)...)
	}
	// For a long list, checking takes as long as indexing.
	var checking sync.WaitGroup
	checking.Go(func() {
		for _, list := range Lists {
			problems = append(problems, validateAll(list, p.Rules[list]))
		}
	})
	p.index = newIndex(p.Rules[AllowList], p.Rules[DenyList], p.Rules[ExemptList], p.presets)
	for _, list := range Lists {
		p.indexRules(list, p.Rules[list])
	}
	p.indexRules(AllowList, p.presets)
	if p.Proxy != nil {
		p.index.add(p.Proxy, proxies)
	}
	p.index.finish()
	checking.Wait()
	return errors.Join(append(problems, validateAll(AllowList, p.presets))...)
}

func (p *Policy) indexRules(list List, rules []Rule) {
	for i := range rules {
		p.index.add(&rules[i], role(list))
		p.deadlines.add(rules[i].Until)
		p.hasRequestRules = p.hasRequestRules || rules[i].IsRequest()
	}
}

func validateAll(list List, rules []Rule) error {
	var problems []error
	for i := range rules {
		if err := rules[i].Validate(list); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", rules[i].Source, err))
		}
	}
	return errors.Join(problems...)
}

// WithAllowed returns the policy that New would build with one more layer, of allow rules alone. It
// checks and indexes only those, which is what makes an approval quick under a long list.
func (p *Policy) WithAllowed(rules []Rule) (*Policy, error) {
	wider := *p
	wider.merge(Layer{Rules: [len(Lists)][]Rule{AllowList: rules}}, nil)
	if len(rules) == 0 || p.ManagedOnly != nil {
		return &wider, nil
	}
	if slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Until == 0 }) {
		wider.hash = sync.OnceValue(wider.computeHash)
	}
	wider.index, wider.deadlines.rules = p.index.clone(), slices.Clip(p.deadlines.rules)
	wider.indexRules(AllowList, rules)
	wider.index.finish()
	return &wider, validateAll(AllowList, rules)
}

// RuleCount is the number of rules in the three lists.
func (p *Policy) RuleCount() int {
	return len(p.Rules[AllowList]) + len(p.Rules[DenyList]) + len(p.Rules[ExemptList])
}

// ExactNames returns the names that a rule opens without a wildcard, the proxy's first.
func (p *Policy) ExactNames() []string {
	if p.Proxy != nil && p.Proxy.Kind == NameRule && p.Proxy.prefixes() == nil {
		return append([]string{p.Proxy.Pattern.Base}, p.index.names.exact...)
	}
	return p.index.names.exact
}

// ListsExactly reports whether a rule opens name without a wildcard.
func (p *Policy) ListsExactly(name string) bool { return p.index.names.chains[name].opensExactly }

// MayWiden returns an error that names the managed file, if that file lets nothing else widen the policy.
func (p *Policy) MayWiden() error {
	if p.ManagedOnly == nil {
		return nil
	}
	return fmt.Errorf("%s sets managed_only, so only deny rules can be added: ask the administrator to change that file", p.ManagedOnly.Source)
}

// Warnings tells of the settings that the managed layer overruled or shut out, and of the rules
// that go round narrower ones.
func (p *Policy) Warnings() []string {
	warnings := slices.Clip(p.managedWarnings())
	for _, finding := range p.detours() {
		warnings = append(warnings, finding.String())
	}
	return warnings
}

func (p *Policy) managedWarnings() []string {
	if len(p.Ignored) == 0 {
		return p.overruled
	}
	var places []string
	for _, source := range p.Ignored {
		if !slices.Contains(places, source.File) {
			places = append(places, source.File)
		}
	}
	return append(slices.Clip(p.overruled),
		fmt.Sprintf("%s sets managed_only, so all but deny rules are ignored in %s", p.ManagedOnly.Source, strings.Join(places, ", ")))
}
