// Package advice words events for people: each line, its remedy, and the summary of a run.
package advice

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Remedy returns the command that would allow what e refused or audited, safe to paste into a
// shell. It is "" for whatever no command can safely allow. Where the cure is a setting and no
// command, the remedy is a shell comment.
func Remedy(e event.Event) string { return Aim{}.Remedy(e) }

// Aim says which policy a remedy is to change, and who is to type it. The zero value is for root,
// and leaves the command to find the policy.
type Aim struct {
	Guard   bool   // name the event's guard in the command; it must still be running
	File    string // the policy file to change, whether or not a guard uses it
	Project string // the project's list, which the run added to the machine's policy
	Folder  string // that project's folder, if the user is somewhere else
	Member  bool   // the user has no sudo, and can change only their own runs and projects
}

// Remedy returns the command that would allow e under the policy that a names, or "".
func (a Aim) Remedy(e event.Event) string {
	if e.Lost > 0 || e.Verdict == policy.Allow || e.ManagedOnly {
		return ""
	}
	if e.Reason == policy.ReasonDeny {
		return a.forget(e)
	}
	if e.Reason == policy.ReasonInbound && e.Port != 0 && !e.ForeignPolicy {
		return fmt.Sprintf("# add %d to listen = [...] in %s", e.Port, a.byHand(e))
	}
	if list, rule, found := Fix(e); found {
		return a.add(e, list, rule.String())
	}
	return ""
}

func (a Aim) add(e event.Event, list policy.List, rule string) string {
	switch {
	case a.Member && a.Guard && list == policy.AllowList:
		return command("egressd allow --for 1h"+a.flags(e), rule)
	case !a.canEdit(e) && list == policy.AllowList:
		return "# add " + printable.Command("--allow", rule) + " to egressd's flags"
	case e.ForeignPolicy:
		return ""
	case !a.canEdit(e):
		return fmt.Sprintf("# add %s to %s = [...] in %s", config.Quote(rule), list, a.byHand(e))
	case a.isForProject() && strings.HasPrefix(rule, "-"):
		return a.trust("--" + list.String() + "=" + rule)
	case a.isForProject():
		return a.trust("--"+list.String(), rule)
	}
	return command("sudo egressd "+list.String()+a.flags(e), rule)
}

func (a Aim) forget(e event.Event) string {
	switch {
	case strings.HasPrefix(e.Source, "--") || strings.HasPrefix(e.Source, config.ManagedPath) || !a.canEdit(e) || !isPasteable(e.Rule):
		return ""
	case a.Member || a.Project != "" || strings.Contains(e.Source, projectFile):
		return "" // the note names the line, which no command of theirs removes
	}
	return command("sudo egressd forget"+a.flags(e), e.Rule)
}

// canEdit reports whether a command of this user's can edit the policy's file.
func (a Aim) canEdit(e event.Event) bool {
	return !e.ForeignPolicy && (a.File == "" || !a.Member && isPasteable(a.File) && !foreign.IsStream(a.File))
}

const projectFile = "egressd.toml"

func (a Aim) isForProject() bool { return a.File == "" && (a.Member || a.Project != "") }

func (a Aim) program() string {
	if a.Member {
		return "egressd"
	}
	return "sudo egressd"
}

// trust returns the trust command for the project, or "" if its folder is not safe to paste.
func (a Aim) trust(flags ...string) string {
	words := append([]string{"trust"}, flags...)
	if isPasteable(a.Folder) {
		words = append(words, a.Folder)
	} else if a.Folder != "" {
		return ""
	}
	return a.program() + " " + printable.Command(words...)
}

// byHand says which file to edit, and what puts the edit in force.
func (a Aim) byHand(e event.Event) string {
	switch {
	case a.isForProject():
		return printable.String(cmp.Or(a.Project, projectFile)) + ", then: " + cmp.Or(a.trust(), "trust it")
	case a.File != "":
		return printable.String(a.File)
	}
	return "the policy, then: sudo egressd reload" + a.flags(e)
}

func (a Aim) flags(e event.Event) string {
	switch {
	case a.File != "" && !a.Member:
		return " " + printable.Command("--policy", a.File)
	case a.Guard && isPasteable(e.Cgroup):
		return " " + printable.Command("--cgroup", e.Cgroup)
	}
	return ""
}

// isPasteable reports whether single quotes keep text literal in every common shell. Fish reads
// backslashes inside them.
func isPasteable(text string) bool {
	return text != "" && text == strings.TrimSpace(text) && text == printable.String(text) &&
		!strings.ContainsAny(text, `'\`)
}

func command(start, rule string) string {
	if strings.HasPrefix(rule, "-") {
		start += " --"
	}
	return start + " " + printable.Command(rule)
}
