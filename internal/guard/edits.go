//go:build linux

package guard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

// Files says which files the policy comes from. It is nil for a supplied policy.
func (g *Guard) Files() *control.PolicyFile {
	files := g.desired().loaded.Files
	if len(files) == 0 {
		return nil
	}
	return &control.PolicyFile{Path: files[len(files)-1], Earlier: files[:len(files)-1], ReadOnce: g.options.ReadOnce}
}

// Reload reads the files again, for a request with OpReload. A bad file leaves the old policy in force.
func (g *Guard) Reload(request control.Request) (control.Reply, error) {
	var edits control.Edits
	if request.Edits != nil {
		edits = *request.Edits
	}
	var forgotten []string
	reply, err := g.change(func(next *state) (err error) {
		d := &next.desired
		switch old := g.inForce.Load(); {
		case g.options.Supplied:
			return errors.New("this guard's policy comes from no file")
		case g.options.ReadOnce && request.Edits == nil && len(d.loaded.Stale()) == 0: // only the managed file can be stale
			return readOnceError(d.loaded.File)
		case old.beforeEdit != nil && request.Undo == old.revision:
			d.sources, d.temporary = *old.beforeEdit.Sources, old.beforeEdit.rules()
		default:
			next.beforeEdit = new(g.toSaved(*d))
		}
		if forgotten, err = d.take(edits, g.Policy()); err == nil {
			d.loaded, err = config.Load(d.sources)
		}
		return err
	})
	if err != nil {
		return reply, fmt.Errorf("%w\nthe old policy stays in force on %s", err, g.entry.Name)
	}
	g.reloadSecrets()
	g.noteRestart()
	g.recordChange(event.Edit, reply.Lines, request.By)
	reply.Forgotten, reply.Warnings = forgotten, slices.Concat(g.Warnings(), overruled(g.Policy(), edits.Opened))
	if loaded := g.desired().loaded; loaded.Absent {
		reply.Warnings = append(reply.Warnings, loaded.File+" does not exist, so none of its rules are in force")
	}
	if owner, _ := g.entry.Owner(); request.Edits == nil {
		for path := range owner.ReadOnce {
			reply.Warnings = append(reply.Warnings, readOnceError(path).Error())
		}
	}
	return reply, nil
}

func readOnceError(path string) error {
	return fmt.Errorf("%s is read only once, as others than root can change it: edit it and run the command again, or use `allow --for`", path)
}

// take applies what edits do outside the files, and returns the rules that it found to forget.
func (d *desiredState) take(edits control.Edits, inForce *policy.Policy) (forgotten []string, _ error) {
	if edits.Mode {
		d.sources.Mode = ""
	}
	denials := len(d.sources.Deny)
	for _, text := range edits.Forget {
		rule, err := policy.ParseRule(text)
		if err != nil {
			return nil, err
		}
		if d.forget(rule) {
			forgotten = append(forgotten, text)
		}
	}
	if len(d.sources.Deny) < denials {
		return forgotten, inForce.MayWiden()
	}
	return forgotten, nil
}

// overruled warns of each added rule of which a deny rule leaves nothing.
func overruled(p *policy.Policy, opened []string) (warnings []string) {
	if len(opened) == 0 {
		return nil
	}
	denials := policy.NewRuleIndex(policy.DenyList, p.Rules[policy.DenyList])
	for _, text := range opened {
		rule, err := policy.ParseRule(text)
		if err != nil {
			continue
		}
		for deny := range denials.Around(&rule) {
			if deny.Covers(policy.Listed{Rule: &rule, List: policy.AllowList}) {
				warnings = append(warnings, fmt.Sprintf("%s is still refused by the deny rule %s (%s), which `egressd forget` removes", rule, deny.Rule, deny.Source))
				break
			}
		}
	}
	return warnings
}

// Replace puts other layers in force on a guard whose policy is supplied.
func (g *Guard) Replace(layers []policy.Layer, by string) error {
	reply, err := g.change(func(next *state) error {
		next.desired.loaded = config.Loaded{Layers: slices.Clone(layers)}
		return nil
	})
	g.recordChange(event.Edit, reply.Lines, by)
	return err
}

// AllowFor adds rules that lapse.
func (g *Guard) AllowFor(texts []string, duration time.Duration, by string) (control.Reply, error) {
	if len(texts) == 0 {
		return control.Reply{}, errors.New("the request names no rule: this command may be older than the daemon")
	}
	var added policy.Layer
	var lines []string
	for _, text := range texts {
		if err := added.Add(policy.AllowList, text, temporarySource); err != nil {
			return control.Reply{}, err
		}
	}
	rules, isAdded := added.Rules[policy.AllowList], map[string]bool{}
	for i := range rules {
		rules[i].Until, isAdded[rules[i].String()] = boottime.Now()+duration, true
		lines = append(lines, "+ allow "+rules[i].String()+untilText(duration))
	}
	reply, err := g.change(func(next *state) error {
		kept := without(next.desired.temporary, func(rule policy.Rule) bool { return isAdded[rule.String()] })
		if next.desired.temporary = slices.Concat(kept, rules); len(next.desired.temporary) > maxTemporary {
			return fmt.Errorf("a guard holds at most %d rules that lapse: put the others in the policy file", maxTemporary)
		}
		return g.Policy().MayWiden()
	})
	if err != nil {
		return reply, err
	}
	g.recordChange(event.Edit, lines, by)
	reply.Lines, reply.Warnings = lines, overruled(g.Policy(), texts)
	return reply, nil
}

// maxTemporary bounds the work of each decision, which looks for the next deadline.
const maxTemporary = 4096

// Pause suspends everything but the floor. A duration of zero resumes.
func (g *Guard) Pause(duration time.Duration, by string) (control.Reply, error) {
	reply, err := g.change(func(next *state) error {
		if next.desired.pauseUntil = 0; duration <= 0 {
			return nil
		}
		next.desired.pauseUntil = boottime.Now() + duration
		return g.Policy().MayWiden()
	})
	if err == nil && duration > 0 {
		reply.Lines = []string{"paused" + untilText(duration) + "; only cloud metadata and link-local addresses are refused"}
		g.recordChange(event.Pause, []string{strings.TrimSpace(untilText(duration))}, by)
	} else {
		g.recordChange(event.Resume, reply.Lines, by)
	}
	return reply, err
}

func untilText(duration time.Duration) string {
	return " until " + time.Now().Add(duration).Format(time.DateTime)
}
