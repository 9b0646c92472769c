package policy

import (
	"cmp"
	"net/netip"
)

// Connection is one that the kernel sent to the relay.
type Connection struct {
	// To is what the client connected to, and Proxy says that this is the corporate proxy.
	To    netip.AddrPort
	Proxy bool
	// Granted says that a name which opens To has resolved to it.
	Granted bool
}

// Target is what a request on the connection asks for; host is as the client spelt it. Through
// the proxy that is whatever the request names. Otherwise it is the address that the client
// connected to, under the name that the request gives.
func (c Connection) Target(proto Proto, host string, port uint16) Target {
	target := Target{Proto: proto, Port: port}
	var err error
	if target.Host, target.Addr, err = ParseHost(host); err != nil {
		target.Host = host
	}
	if !c.Proxy {
		target.Addr = c.To.Addr()
	}
	return target
}

// DecideRelayed decides the host of a request, a hello or a CONNECT line on a relayed connection.
func (p *Policy) DecideRelayed(c Connection, target Target) Decision {
	if target.Host != "" && !IsHostName(target.Host) || target.Host == "" && !target.Addr.IsValid() {
		return p.NameMismatch()
	}
	decision := p.Decide(target)
	switch {
	case decision.Check.Proxy: // a tunnel to the proxy itself would carry requests that nobody checks
		return Decision{Reason: ReasonName}
	case !c.Proxy && decision.Step == StepOtherwise && decision.Verdict != Allow:
		return p.NameMismatch()
	case decision.Verdict.Passes() && !p.opens(c):
		return Decision{Reason: ReasonUnlisted}
	}
	return decision
}

// DecideUnreadable decides bytes on a relayed connection that fail the name check: a request that
// cannot be parsed, or a hello for another host than its tunnel's. port is where they would go.
func (p *Policy) DecideUnreadable(c Connection, port uint16) Decision {
	decision := p.NameMismatch()
	// An unparsable proxy request is refused even in audit mode: it might name a metadata address.
	if c.Proxy && port == c.To.Port() || !p.opens(c) {
		decision.Verdict = Deny
	}
	return decision
}

// opens reports whether some rule still opens the address that the client connected to.
func (p *Policy) opens(c Connection) bool {
	return c.Granted || p.Decide(Target{Proto: TCP, Addr: c.To.Addr(), Port: c.To.Port()}).Verdict.Passes()
}

// Refine adds to a verdict of the kernel, which knows only addresses and a coarse reason, the
// rule and the finer reason that the policy gives for the same finding.
func (p *Policy) Refine(target Target, coarse Decision) Decision {
	finer := p.Decide(target)
	sameFinding := finer.Reason == coarse.Reason || finer.Step < StepPrivate && coarse.Reason == ReasonName ||
		coarse.Reason == ReasonUnlisted && finer.Step != StepPrivate
	if finer.Verdict == coarse.Verdict && sameFinding {
		coarse.Reason, coarse.Rule = finer.Reason, finer.Rule
	}
	return coarse
}

// Settles reports whether the policy leaves nothing to ask a person about a question's rule.
func (p *Policy) Settles(question Rule) bool {
	target := Target{Proto: TCP, Host: question.Pattern.Base, Addr: question.Prefix.Addr(), Port: question.Ports.First}
	if question.IsRequest() {
		target.Proto, target.Method, target.Path = question.Scheme, cmp.Or(string(question.Methods), "POST"), cmp.Or(question.URLPath, "/")
	}
	switch {
	case question.Scheme == UDP:
		target.Proto = UDP
	case question.HasPorts():
	case question.Scheme == HTTP:
		target.Port = HTTPPort
	case question.Kind == NameRule:
		target.Port = HTTPSPort
	default:
		target.Proto = Other
	}
	return !p.Decide(target).NeedsPerson()
}
