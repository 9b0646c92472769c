package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/policy"
)

// checkManaged refuses changes that the managed file forbids, or would override.
func checkManaged(path string, changes []config.Change) error {
	if _, err := os.Stat(config.ManagedPath); err != nil {
		return nil //nolint:nilerr // nothing is managed
	}
	sources := config.Sources{Files: []string{path}}
	if _, err := os.Stat(path); err != nil {
		sources.Files = nil // the edit will create it
	}
	loaded, err := config.Load(sources)
	if err != nil {
		return err
	}
	p, err := policy.New(loaded.Layers...)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err := managedObjection(p, change); err != nil {
			return err
		}
	}
	return nil
}

func managedObjection(p *policy.Policy, change config.Change) error {
	if widens(change, p) && p.MayWiden() != nil {
		return p.MayWiden()
	}
	if change.Mode != nil && *change.Mode != p.Mode.Value && p.Mode.Source.File == config.ManagedPath {
		return fmt.Errorf("%s sets the mode to %s, and wins over other files", p.Mode.Source, p.Mode.Value)
	}
	if change.Strict != nil && *change.Strict != p.Strict.Value && p.Strict.Source.File == config.ManagedPath {
		return fmt.Errorf("%s sets strict to %t, and wins over other files", p.Strict.Source, p.Strict.Value)
	}
	for _, rule := range slices.Concat(p.Rules[:]...) {
		if change.Forget != nil && rule.Source.File == config.ManagedPath && change.Forget.Same(rule) {
			return fmt.Errorf("%s has that rule, and only that file can drop it", rule.Source)
		}
	}
	return nil
}

func widens(change config.Change, p *policy.Policy) bool {
	if change.Forget != nil {
		return slices.ContainsFunc(p.Rules[policy.DenyList], change.Forget.Same)
	}
	return change.Add != nil && change.To != policy.DenyList ||
		change.Mode != nil && *change.Mode != policy.ModeLock ||
		change.Strict != nil && !*change.Strict
}
