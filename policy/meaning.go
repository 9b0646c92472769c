package policy

import "time"

// This file gives a rule its meaning: which ports it covers, and how each is checked. Both
// Decide and the kernel's tables are built on entry.spans.

// mostSpans is room for the spans of any one entry.
const mostSpans = 8

// spans returns what one entry says. They may overlap.
func (e entry) spans() []Span { return e.appendSpans(nil) }

func (e entry) appendSpans(spans []Span) []Span {
	until := e.rule.deadline()
	if e.rule.IsRequest() || e.role == inspects {
		spans = e.appendInspection(spans)
	}
	switch {
	case e.role == inspects || e.role == denies && e.rule.IsRequest():
		return spans
	case e.role == proxies:
		return append(spans, Span{TCP, e.rule.Ports, Access{Proxy: true}})
	case e.role == denies:
		return e.rule.appendCoverage(spans, Access{Deny: true})
	case e.role == allows && e.byName:
		return e.rule.appendNameOpenings(spans)
	case e.role == allows:
		return e.rule.appendCoverage(spans, Access{Any: until})
	case e.byName: // at a public address, an exempt name is an ordinary allowed one
		return e.rule.appendNameOpenings(e.rule.appendCoverage(spans, Access{Exempt: until}))
	default:
		return e.rule.appendCoverage(spans, Access{Exempt: until})
	}
}

// shape is all that an entry's spans depend on. A long list has few.
type shape struct {
	until             time.Duration
	ports             PortRange
	role              role
	scheme            Proto
	byName, isRequest bool
}

func (e entry) shape() shape {
	return shape{e.rule.Until, e.rule.Ports, e.role, e.rule.Scheme, e.byName, e.rule.IsRequest()}
}

// access returns what one entry says about the target's port. It allocates nothing, as the relay
// decides on every request.
func (e entry) access(t *Target) Access {
	var room [mostSpans]Span
	return Spans(e.appendSpans(room[:0])).At(t.Proto.Transport(), t.Port)
}

// appendCoverage gives the reach of an address rule, an exemption or a deny rule: everything,
// unless the rule narrows it.
func (r *Rule) appendCoverage(spans []Span, access Access) []Span {
	ports, given := r.givenPorts()
	if !given {
		ports = AllPorts
	}
	if r.Scheme != Other {
		return append(spans, Span{r.Scheme.Transport(), ports, access})
	}
	if !given {
		spans = append(spans, Span{Other, ports, access})
	}
	return append(spans, Span{TCP, ports, access}, Span{UDP, ports, access})
}

// coversWholeHost reports whether a deny rule leaves no port worth a lookup.
func (r Rule) coversWholeHost() bool {
	return r.Scheme == Other && (!r.HasPorts() || r.Ports == AllPorts)
}

// appendNameOpenings gives the reach of an allowed name.
func (r *Rule) appendNameOpenings(spans []Span) []Span {
	if ports, given := r.givenPorts(); given {
		return r.appendOpening(spans, ports)
	}
	return r.appendOpening(r.appendOpening(spans, onePort(HTTPPort)), onePort(HTTPSPort))
}

func (r *Rule) appendOpening(spans []Span, ports PortRange) []Span {
	until := r.deadline()
	switch r.Scheme {
	case TLS:
		return append(spans, Span{TCP, ports, Access{TLS: until}})
	case HTTP:
		return append(spans, Span{TCP, ports, Access{HTTP: until}})
	case TCP, UDP:
		return append(spans, Span{r.Scheme, ports, Access{Any: until}})
	}
	either := Access{TLS: until, Plain: until}
	for _, band := range [...]Span{
		{TCP, PortRange{0, HTTPPort - 1}, either},
		{TCP, onePort(HTTPPort), Access{HTTP: until}},
		{TCP, PortRange{HTTPPort + 1, HTTPSPort - 1}, either},
		{TCP, onePort(HTTPSPort), Access{TLS: until}},
		{TCP, PortRange{HTTPSPort + 1, AllPorts.Last}, either},
	} {
		band.Ports = PortRange{max(band.Ports.First, ports.First), min(band.Ports.Last, ports.Last)}
		if band.Ports.First <= band.Ports.Last {
			spans = append(spans, band)
		}
	}
	return spans
}

// givenPorts returns the ports that the rule gave, else the one of its scheme.
func (r *Rule) givenPorts() (_ PortRange, given bool) {
	switch {
	case r.HasPorts():
		return r.Ports, true
	case r.Scheme == TLS:
		return onePort(HTTPSPort), true
	case r.Scheme == HTTP:
		return onePort(HTTPPort), true
	default:
		return PortRange{}, false
	}
}

func onePort(port uint16) PortRange { return PortRange{port, port} }
