package policy

import (
	"errors"
	"slices"
)

const sshPort = 22

// inspection is what a Policy derives from its settings on requests.
type inspection struct {
	secrets       []Secret
	opaque, quiet *index
	services      map[string]Service // by host, for the narrow presets in force
}

func (p *Policy) buildInspection() error {
	p.opaque, p.quiet = indexOf(denies, p.Opaque), indexOf(denies, p.Quiet) // they reach as far as deny rules do
	p.services = map[string]Service{}
	var problems []error
	for _, secret := range p.Secrets {
		problems = append(problems, p.addSecret(secret))
	}
	return errors.Join(problems...)
}

// IsOpaque reports whether opaque lists a folded name at that port. Such a name is inspected only
// if a request rule or a secret is for it, and never for sharing an address with another.
func (p *Policy) IsOpaque(name string, port uint16) bool {
	for e := range p.opaque.names.above(name) {
		if e.rule.namesPort(name, port) {
			return true
		}
	}
	return false
}

// Inspects reports whether the daemon reads the requests to a folded name at a port, if any pass.
func (p *Policy) Inspects(name string, port uint16) bool {
	target := Target{Proto: TCP, Port: port}
	var room [usualEntries]entry
	return accessOf(p.current(p.entriesIn(room[:], name)), &target).Inspect
}

// IsQuiet reports whether quiet lists the target, whose refusal is then expected.
func (p *Policy) IsQuiet(t Target) bool {
	entries := p.quiet.appendForAddress(p.quiet.appendForName(nil, t.Host), FoldAddr(t.Addr))
	if t.Proto == Unix {
		entries = p.quiet.forSocket(foldSocketPath(t.Host))
	}
	return slices.ContainsFunc(entries, func(e entry) bool {
		if e.rule.IsRequest() {
			return e.deniesRequest(t)
		}
		return t.Proto == DNS || e.access(&t).Deny
	})
}

// entriesFor returns the entries that match a name, and one for each reason to inspect it.
func (p *Policy) entriesFor(name string) []entry { return p.entriesIn(nil, name) }

// entriesIn is entriesFor with room for the result.
func (p *Policy) entriesIn(room []entry, name string) []entry {
	entries := p.index.appendForName(room[:0], name)
	listed := entries
	for _, secret := range p.secrets {
		for i := range secret.Hosts {
			if secret.Hosts[i].Pattern.Matches(name) {
				entries = append(entries, inspectEntry(&secret.Hosts[i]))
			}
		}
	}
	for _, e := range listed {
		if e.rule.IsRequest() {
			continue // it asks for inspection itself
		}
		if port, isHTTPS := e.httpsPort(); isHTTPS && p.Inspect.Value && !p.IsOpaque(name, port.First) {
			entries = append(entries, inspectEntry(httpsOn(port)))
		} else if e.opensOneTLSPort() && p.HasSecret(name, e.rule.Ports.First) {
			entries = append(entries, inspectEntry(e.rule))
		}
	}
	return entries
}

func inspectEntry(rule *Rule) entry { return entry{rule: rule, role: inspects, byName: true} }

var usualHTTPS = Rule{Scheme: TLS, Ports: onePort(HTTPSPort)}

func httpsOn(ports PortRange) *Rule {
	if ports == usualHTTPS.Ports {
		return &usualHTTPS
	}
	return &Rule{Scheme: TLS, Ports: ports}
}

// HasSecret reports whether a secret is bound to a folded name at that port.
func (p *Policy) HasSecret(name string, port uint16) bool {
	return slices.ContainsFunc(p.secrets, func(s Secret) bool { return s.BoundTo(name, port) })
}

// httpsPort returns the ports on which an allow rule is known to mean HTTPS. On any other port,
// TLS may carry a database's protocol.
func (e entry) httpsPort() (PortRange, bool) {
	ports, given := e.rule.givenPorts()
	if e.role != allows || e.rule.Scheme == TLS {
		return ports, e.role == allows
	}
	return onePort(HTTPSPort), e.rule.Scheme == Other && (!given || ports.Contains(HTTPSPort))
}

func (e entry) opensOneTLSPort() bool {
	ports := e.rule.Ports
	return (e.role == allows || e.role == exempts) && (e.rule.Scheme == Other || e.rule.Scheme == TLS) &&
		e.rule.HasPorts() && ports.First == ports.Last && ports.First != sshPort
}

// appendInspection gives the ports on which the daemon reads requests. With no port given those
// are both web ports, as the same server usually answers on both. UDP would carry HTTP/3.
func (e entry) appendInspection(spans []Span) []Span {
	read := Access{Inspect: true}
	if e.rule.HasPorts() {
		return append(spans, Span{TCP, e.rule.Ports, read}, Span{UDP, e.rule.Ports, read})
	}
	return append(spans, Span{TCP, onePort(HTTPPort), read}, Span{TCP, onePort(HTTPSPort), read}, Span{UDP, onePort(HTTPSPort), read})
}
