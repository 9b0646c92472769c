//go:build linux

package guard

import (
	"slices"
	"time"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

var temporarySource = policy.Source{File: "allow --for"}

// desiredState is all that a policy is built from. A change is made on a copy, which takes the
// original's place once the kernel has it.
type desiredState struct {
	sources    config.Sources
	loaded     config.Loaded
	temporary  []policy.Rule
	approvals  []approval
	pauseUntil time.Duration

	// merged is the layers that start at mergedFrom, as one policy. A long list is slow to index.
	merged     *policy.Policy
	mergedFrom *policy.Layer
}

// approval opens a destination for one request, and lasts as long as that request's connections.
type approval struct {
	question policy.Rule
	given    time.Duration
}

func (a approval) rule() policy.Rule {
	rule := a.question
	if rule.Source = policy.ApprovalSource; rule.Kind == policy.NameRule && !rule.HasPorts() && !rule.IsRequest() {
		rule.Ports = policy.AllPorts // a lookup does not say which port is to follow
	}
	return rule
}

// build drops what has lapsed, and merges the rest.
func (d *desiredState) build() (*policy.Policy, error) {
	now := boottime.Now()
	d.temporary = without(d.temporary, func(rule policy.Rule) bool { return rule.Until <= now })
	if err := d.merge(); err != nil {
		return nil, err
	}
	if d.merged.Mode.Value != policy.ModeWatch {
		d.approvals = nil
	}
	allowed := slices.Clone(d.temporary)
	for _, a := range d.approvals {
		allowed = append(allowed, a.rule())
	}
	p, err := d.merged.WithAllowed(allowed)
	if err != nil {
		return nil, err
	}
	if d.pauseUntil <= now || p.ManagedOnly != nil {
		d.pauseUntil = 0
	}
	return p.WithPause(d.pauseUntil), nil
}

// merge does nothing unless the files have been read again.
func (d *desiredState) merge() (err error) {
	var first *policy.Layer
	if len(d.loaded.Layers) > 0 {
		first = &d.loaded.Layers[0]
	}
	if d.merged == nil || first != d.mergedFrom {
		d.merged, err = policy.New(d.loaded.Layers...)
		d.mergedFrom = first
	}
	return err
}

// forget takes a rule out of all that is not a file, and reports whether any of that had it.
func (d *desiredState) forget(rule policy.Rule) (found bool) {
	count := func() int { return len(d.temporary) + len(d.approvals) + len(d.sources.Allow) + len(d.sources.Deny) }
	sameText := func(text string) bool {
		other, err := policy.ParseRule(text)
		return err == nil && rule.Same(other)
	}
	before := count()
	d.temporary = without(d.temporary, rule.Same)
	d.approvals = without(d.approvals, func(a approval) bool { return rule.Same(a.question) || rule.Same(a.rule()) })
	d.sources.Allow = without(d.sources.Allow, sameText)
	d.sources.Deny = without(d.sources.Deny, sameText)
	return count() < before
}

// without leaves its argument as it was, since the state in force shares it.
func without[T any](items []T, unwanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), unwanted)
}
