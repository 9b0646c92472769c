//go:build linux

package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

var (
	temporarySource = policy.Source{File: "allow --for"}
	approvalSource  = policy.Source{File: "approved once"}
)

// intent is all that the policy in force is built from. A change is made on a copy, which takes
// the original's place once the kernel has it.
type intent struct {
	sources    config.Sources
	loaded     config.Loaded
	temporary  []policy.Rule
	approvals  []approval
	pauseUntil time.Duration
}

// approval opens a destination for one request, and lasts as long as that request's connections.
type approval struct {
	question policy.Rule
	given    time.Duration
}

func (a approval) rule() policy.Rule {
	rule := a.question
	if rule.Source = approvalSource; rule.Kind == policy.NameRule && !rule.HasPorts() {
		rule.Ports = policy.AllPorts // a lookup does not say which port is to follow
	}
	return rule
}

// build drops what has lapsed, and merges the rest.
func (in *intent) build() (*policy.Policy, error) {
	now := boottime.Now()
	in.temporary = without(in.temporary, func(rule policy.Rule) bool { return rule.Until <= now })
	var runtime policy.Layer
	runtime.Rules[policy.AllowList] = slices.Clone(in.temporary)
	for _, a := range in.approvals {
		runtime.Rules[policy.AllowList] = append(runtime.Rules[policy.AllowList], a.rule())
	}
	p, err := policy.New(append(slices.Clip(in.loaded.Layers), runtime)...)
	if err != nil {
		return nil, err
	}
	if len(in.approvals) > 0 && p.Mode.Value != policy.ModeWatch {
		in.approvals = nil
		return in.build()
	}
	if in.pauseUntil <= now || p.ManagedOnly != nil {
		in.pauseUntil = 0
	}
	return p.WithPause(in.pauseUntil), nil
}

// nextLapse is when the policy next changes by itself.
func (in *intent) nextLapse() time.Duration {
	next := policy.Forever
	if in.pauseUntil != 0 {
		next = in.pauseUntil
	}
	for _, rule := range in.temporary {
		next = min(next, rule.Until)
	}
	return next
}

// forget takes a rule out of all that is not a file.
func (in *intent) forget(rule policy.Rule) {
	sameText := func(text string) bool {
		other, err := policy.ParseRule(text)
		return err == nil && rule.Same(other)
	}
	in.temporary = without(in.temporary, rule.Same)
	in.approvals = without(in.approvals, func(a approval) bool { return rule.Same(a.question) || rule.Same(a.rule()) })
	in.sources.Allow = without(in.sources.Allow, sameText)
	in.sources.Deny = without(in.sources.Deny, sameText)
}

// without leaves its argument as it was: the intent in force shares it.
func without[T any](items []T, unwanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), unwanted)
}

// savedRule is a temporary rule in the state file, which carries it over a restart of the daemon.
type savedRule struct {
	Rule  string        `json:"rule"`
	Until time.Duration `json:"until_since_boot_ns"`
}

func (d *Daemon) save(temporary []policy.Rule) error {
	var saved []savedRule
	for _, rule := range temporary {
		saved = append(saved, savedRule{rule.String(), rule.Until})
	}
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return renameio.WriteFile(d.entry.StateFile(), data, 0o600)
}

// restore takes over the pause and the temporary rules of an earlier daemon.
func (d *Daemon) restore() error {
	settings, err := d.kernel.Settings()
	if err != nil {
		return err
	}
	d.intent.pauseUntil = settings.PauseUntil
	data, err := os.ReadFile(d.entry.StateFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var saved []savedRule
	if err = errors.Join(err, json.Unmarshal(data, &saved)); err != nil {
		d.warn(fmt.Errorf("the temporary rules are dropped: %w", err))
	}
	for _, s := range saved {
		if rule, err := policy.ParseRule(s.Rule); err == nil && rule.Validate(policy.AllowList) == nil {
			rule.Source, rule.Until = temporarySource, s.Until
			d.intent.temporary = append(d.intent.temporary, rule)
		}
	}
	return nil
}
