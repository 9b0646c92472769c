package advice

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// Fix returns the narrowest rule that would let e's traffic through, and the list that it belongs
// in. It reports false where no rule would help, or where one would open a way round the guard.
func Fix(e event.Event) (policy.List, policy.Rule, bool) {
	list, rule, found := policy.AllowList, policy.Rule{}, false
	switch {
	case e.Reason == policy.ReasonUnixSocket:
		list = policy.ExemptList
		if socketService(e) != "" {
			rule, found = e.Target().Rule()
		}
	case e.Narrow && e.Reason != policy.ReasonPrivate:
		// A rule would undo what the preset is for.
	case isRequestReason(e.Reason):
		rule, found = e.Target().RequestRule()
	case e.Inspected && (SkipsNameCheck(e) || e.Proto == policy.UDP):
		// No rule takes traffic to an inspected host past the daemon.
	case SkipsNameCheck(e):
		rule, found = uncheckedRule(e)
	case e.Reason == policy.ReasonPrivate:
		list = policy.ExemptList
		rule, found = hostRule(e, list)
	case slices.Contains([]policy.Reason{policy.ReasonUnlisted, policy.ReasonPort, policy.ReasonProtocol, policy.ReasonName}, e.Reason):
		rule, found = hostRule(e, list)
	}
	back, err := policy.ParseRule(rule.String()) // a host named "unix" reads back as a socket
	return list, rule, found && err == nil && back.Kind == rule.Kind && rule.Validate(list) == nil && isPasteable(rule.String())
}

func isRequestReason(r policy.Reason) bool { return r == policy.ReasonMethod || r == policy.ReasonPath }

// SkipsNameCheck reports whether e's connection can pass only under a rule that checks no name.
func SkipsNameCheck(e event.Event) bool {
	return e.Nameless || e.Reason == policy.ReasonSendfile || e.Reason == policy.ReasonName && e.Host == ""
}

// usualPorts holds the programs that look a name up in order to reach one port of it.
var usualPorts = map[string]uint16{
	"ssh": 22, "scp": 22, "sftp": 22, "ssh-keyscan": 22,
	"psql": 5432, "pg_dump": 5432, "mysql": 3306, "mariadb": 3306, "redis-cli": 6379,
}

// Wanted is e's target. For a lookup by a program with a usual port, it is the connection that
// was to follow, so that one rule is enough and opens nothing else.
func Wanted(e event.Event) policy.Target {
	target := e.Target()
	if port, known := usualPorts[e.Comm]; known && e.Proto == policy.DNS {
		target.Proto, target.Port = policy.TCP, port
	}
	return target
}

func hostRule(e event.Event, list policy.List) (policy.Rule, bool) {
	target := Wanted(e)
	hasPort := target.Proto.Transport() != policy.Other
	if hasPort && target.Host == "" && isLocalhost(target.Addr) {
		target.Host = "localhost" // covers both families, between which clients choose freely
	}
	rule, found := target.Rule()
	if !hasPort {
		return rule, found
	}
	// A bare name would say something else for TLS on port 80, for HTTP on 443, and as an exemption.
	swapped := target.Proto == policy.TLS && target.Port == policy.HTTPPort || target.Proto == policy.HTTP && target.Port == policy.HTTPSPort
	if swapped && rule.Kind == policy.NameRule {
		rule.Scheme = target.Proto
	}
	if swapped || list == policy.ExemptList {
		rule.Ports = policy.PortRange{First: target.Port, Last: target.Port}
	}
	return rule, found && target.Port != 0
}

// uncheckedRule keeps the ports of the rule that had opened the connection, since a protocol such
// as FTP picks another port of its range each time.
func uncheckedRule(e event.Event) (policy.Rule, bool) {
	target := e.Target()
	target.Proto = policy.TCP
	rule, found := target.Rule()
	rule.Ports = policy.PortRange{First: target.Port, Last: target.Port}
	if opener, err := policy.ParseRule(e.Rule); err == nil && opener.HasPorts() && opener.Ports.Contains(target.Port) {
		rule.Ports = opener.Ports
	}
	if rule.Kind == policy.NameRule {
		rule.Scheme = policy.TCP
	}
	return rule, found && (e.Nameless || e.Reason == policy.ReasonSendfile) && target.Port != 0
}

func isLocalhost(addr netip.Addr) bool {
	return addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// PassesNow reports whether p lets e's traffic through, as it may after an edit. It is false for
// the refusals that do not follow from the rules on a destination alone.
func PassesNow(p *policy.Policy, e event.Event) bool {
	target := e.Target()
	switch {
	case SkipsNameCheck(e):
		target.Proto = policy.TCP
		decision := p.Decide(target)
		return decision.Verdict == policy.Allow && decision.Check == policy.Check{}
	case e.Narrow && isRequestReason(e.Reason):
		return false
	case e.Reason == policy.ReasonInbound:
		return p.ListenSpans().At(policy.TCP, e.Port).Any > 0
	case e.Reason == policy.ReasonPrivate && e.Proto == policy.DNS:
		return p.Reachable(target.Host, cmp.Or(target.Addr, somePrivateAddress)).Verdict == policy.Allow
	}
	return slices.Contains(ruledReasons, e.Reason) && p.Decide(target).Verdict == policy.Allow
}

// somePrivateAddress stands in where a lookup's event does not say which address it gave.
var somePrivateAddress = netip.MustParseAddr("0.0.0.1")

var ruledReasons = []policy.Reason{
	policy.ReasonUnlisted, policy.ReasonPort, policy.ReasonProtocol, policy.ReasonName, policy.ReasonDeny,
	policy.ReasonPrivate, policy.ReasonUnixSocket, policy.ReasonMethod, policy.ReasonPath,
}

// Annotate adds to a refusal what its readers need to know of the policy that gave it, since they
// come later and may not have that policy.
func Annotate(p *policy.Policy, e event.Event) event.Event {
	if e.Verdict == policy.Allow {
		return e
	}
	target := e.Target()
	e.Quiet, e.ManagedOnly = p.IsQuiet(target), p.ManagedOnly != nil
	if e.Reason != policy.ReasonDeny {
		e.Note = cmp.Or(e.Note, p.Advice(target))
	}
	// A request that the rules allow can only have been refused for its content.
	e.Narrow = p.Narrows(target.Host) || isRequestReason(e.Reason) && p.Decide(target).Verdict == policy.Allow
	e.Inspected = e.Proto.Transport() != policy.Other && p.Inspects(target.Host, target.Port)
	if SkipsNameCheck(e) {
		target.Proto = policy.TCP
		opening := p.Decide(target)
		if e.Inspected = e.Inspected || opening.Check.Proxy; opening.Rule != nil {
			e.Rule, e.Source = opening.Rule.String(), opening.Rule.Source.String()
		}
	}
	return e
}
