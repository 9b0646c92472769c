//go:build linux

package control

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// ShownRules is how much of a list the plain form has. The JSON form has it all.
const ShownRules = 50

// IsUnknown reports whether there was no guard to read, or no way to read it. Warnings then says which.
func (s *Status) IsUnknown() bool { return s.Hooks == nil && s.MissingHooks == nil }

// Text is the status for a person.
func (s *Status) Text() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(label, value, source string) {
		if source != "" {
			source = "\t" + printable.String(source)
		}
		fmt.Fprintf(table, "  %s\t%s%s\n", label, printable.String(value), source)
	}
	if !s.IsUnknown() {
		fmt.Fprintf(&text, "%s: %s\n", printable.String(cmp.Or(s.Guard, s.Cgroup)), s.headline())
		s.kernelRows(row)
	}
	if s.Policy != nil {
		s.Policy.rows(row)
	}
	table.Flush()
	for _, warning := range s.Warnings {
		fmt.Fprintln(&text, printable.String(warning))
	}
	return text.String()
}

func (s *Status) headline() string {
	restart := "`" + printable.String(s.Restart) + "`"
	switch {
	case s.CgroupGone && s.Ready:
		return "NOT ENFORCING: the cgroup has been removed; the daemon will guard it again when it is back"
	case s.CgroupGone:
		return "NOT ENFORCING: the cgroup has been removed; run " + restart
	case !s.Enforcing:
		return "NOT ENFORCING: hooks are missing; stop the daemon if it runs, and run " + restart
	case s.Sealed:
		return "sealed: it refuses everything until " + restart + " runs"
	case s.Paused:
		return "paused until " + s.PausedUntil.Format(time.TimeOnly) + ": ONLY cloud metadata and link-local addresses are refused; `egressd resume` ends that"
	case s.Stopped:
		return "enforcing, but its daemon is stopped"
	case !s.Ready:
		return "enforcing, but its daemon is not running, so lookups fail; start it with " + restart
	case s.Mode == policy.ModeAudit:
		return "in audit mode: what is unlisted is recorded, and NOT refused"
	case s.Mode == policy.ModeOff:
		return "the mode is off: what is unlisted is NOT refused"
	case s.Stale:
		return "enforcing, but an edit to its policy is NOT loaded"
	default:
		return "enforcing"
	}
}

func (s *Status) kernelRows(row func(label, value, source string)) {
	hooks := fmt.Sprintf("%d attached", len(s.Hooks))
	if len(s.MissingHooks) > 0 {
		hooks += "; missing: " + strings.Join(s.MissingHooks, ", ")
	}
	if s.Guard != "" && s.Guard != s.Cgroup {
		row("cgroup", s.Cgroup, "")
	}
	row("hooks", hooks, "")
	if s.Enforcement != "" {
		row("level", s.Enforcement, "")
	}
	if s.Daemon == nil {
		row("daemon", "not running", "")
		row("mode", s.Mode.String(), "")
		row("strict", fmt.Sprint(s.Strict), "")
		row("counters", fmt.Sprintf("%d allowed, %d lost", s.Counters.Allowed, s.Counters.Lost), "")
		return
	}
	row("daemon", fmt.Sprintf("ready, pid %d, since %s", s.Daemon.PID, s.Daemon.Started.Local().Format(time.DateTime)), "")
	row("counters", fmt.Sprintf("%d allowed, %d refused, %d audited, %d lost", s.Counters.Allowed, s.Counters.Refused, s.Counters.Audited, s.Counters.Lost), "")
	row("kernel", fmt.Sprintf("%d addresses of allowed names, %.1f MB of tables", s.Daemon.Grants, float64(s.KernelBytes)/1e6), "")
	if s.Daemon.Questions > 0 {
		row("questions", fmt.Sprintf("%d; answer them with `egressd ask`", s.Daemon.Questions), "")
	}
}

func (p *PolicyStatus) rows(row func(label, value, source string)) {
	if p.FileAbsent {
		row("policy", p.File+" (absent)", "")
	} else {
		row("policy", p.File, "")
	}
	for _, setting := range []struct {
		label string
		value *Sourced
	}{{"mode", &p.Mode}, {"strict", &p.Strict}, {"managed_only", p.ManagedOnly}, {"proxy", p.Proxy}, {"inspect", p.Inspect}} {
		if setting.value != nil {
			row(setting.label, setting.value.Value, setting.value.Source)
		}
	}
	for _, list := range []struct {
		label string
		items []Sourced
	}{
		{"preset", p.Presets}, {"allow", p.Allow}, {"deny", p.Deny}, {"exempt", p.Exempt}, {"listen", p.Listen},
		{"repo", p.Repos}, {"opaque", p.Opaque}, {"quiet", p.Quiet}, {"secret", p.Secrets},
	} {
		more := p.Omitted[list.label]
		for i, item := range list.items {
			switch {
			case !item.Until.IsZero():
				row(list.label, item.Value, item.Source+", until "+item.Until.Local().Format(time.DateTime))
			case i < ShownRules:
				row(list.label, item.Value, item.Source)
			default:
				more++
			}
		}
		if more > 0 {
			row(list.label, fmt.Sprintf("and %d more; --json lists them", more), "")
		}
	}
}
