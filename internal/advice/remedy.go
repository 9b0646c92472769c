// Package advice words events for people: each line, its remedy, and the summary of a run.
package advice

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/egressd/egressd/internal/event"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Remedy returns the command that would allow what e refused or audited, safe to paste into a
// shell. It is "" for the floor and for whatever else no command can allow. An inbound
// connection has a setting and no command, so its remedy is a shell comment.
func Remedy(e event.Event) string { return Aim{}.Remedy(e) }

// Aim says which policy a remedy is to change. The zero value leaves the command to find it.
type Aim struct {
	Guard   bool   // the event's guard's, where there are several guards
	File    string // this file, which no running guard may be using
	Foreign bool   // File is another tool's, which no command edits
}

// Remedy is the function of that name, for the policy that a names.
func (a Aim) Remedy(e event.Event) string {
	switch list, rule, found := Fix(e); {
	case a.Foreign && found && list == policy.AllowList && e.Verdict != policy.Allow:
		return "add " + printable.Command("--allow", rule.String())
	case a.Foreign:
		return ""
	case isPasteable(a.File):
		return remedy(e, " "+printable.Command("--policy", a.File))
	case a.Guard && isPasteable(e.Cgroup):
		return remedy(e, " "+printable.Command("--cgroup", e.Cgroup))
	}
	return remedy(e, "")
}

func remedy(e event.Event, flags string) string {
	switch {
	case e.Lost > 0 || e.Verdict == policy.Allow:
		return ""
	case e.Reason == policy.ReasonInbound && e.Port != 0:
		return fmt.Sprintf("# add %d to listen = [...] in the policy, then: sudo egressd reload%s", e.Port, flags)
	case e.Reason == policy.ReasonDeny:
		fromFlag := strings.HasPrefix(e.Source, "--")
		if fromFlag || strings.HasPrefix(e.Source, config.ManagedPath) || !isPasteable(e.Rule) {
			return ""
		}
		return command("forget"+flags, e.Rule)
	}
	if list, rule, found := Fix(e); found {
		return command(list.String()+flags, rule.String())
	}
	return ""
}

// Fix returns the narrowest ordinary rule that would let e's traffic through, and the list that
// it belongs in. It reports false where adding a rule would not help.
func Fix(e event.Event) (policy.List, policy.Rule, bool) {
	target, list := e.Target(), policy.AllowList
	switch e.Reason {
	case policy.ReasonPrivate, policy.ReasonUnixSocket:
		list = policy.ExemptList
	case policy.ReasonUnlisted, policy.ReasonPort, policy.ReasonProtocol:
	case policy.ReasonName:
		if e.Host == "" {
			return list, policy.Rule{}, false
		}
	default:
		return list, policy.Rule{}, false
	}
	hasPort := target.Proto.Transport() != policy.Other
	if hasPort && target.Host == "" && isLocalhost(target.Addr) {
		target.Host = "localhost" // covers both families, between which clients choose freely
	}
	rule, found := target.Rule()
	if !found || hasPort && target.Port == 0 {
		return list, rule, false
	}
	if hasPort {
		narrow(&rule, list, target)
	}
	_, err := policy.ParseRule(rule.String()) // a host named "unix" reads back as a socket
	return list, rule, err == nil && rule.Validate(list) == nil && isPasteable(rule.String())
}

func isLocalhost(addr netip.Addr) bool {
	return addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// narrow spells out the port or the scheme where a bare name would say something else.
func narrow(rule *policy.Rule, list policy.List, target policy.Target) {
	swapped := target.Proto == policy.TLS && target.Port == policy.HTTPPort ||
		target.Proto == policy.HTTP && target.Port == policy.HTTPSPort
	if swapped && rule.Kind == policy.NameRule {
		rule.Scheme = target.Proto
	}
	if swapped || list == policy.ExemptList { // a bare exemption covers every port
		rule.Ports = policy.PortRange{First: target.Port, Last: target.Port}
	}
}

// isPasteable reports whether single quotes keep text literal in every common shell. Fish reads
// backslashes inside them.
func isPasteable(text string) bool {
	return text != "" && text == strings.TrimSpace(text) && text == printable.String(text) &&
		!strings.ContainsAny(text, `'\`)
}

func command(verb, rule string) string {
	if strings.HasPrefix(rule, "-") {
		verb += " --"
	}
	return "sudo egressd " + verb + " " + printable.Command(rule)
}
