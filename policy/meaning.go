package policy

// This file gives a rule its meaning: which ports it covers, and how each is checked. Both
// Decide and the kernel's tables are built on entry.spans.

// spans returns what one entry says. They may overlap.
func (e entry) spans() []Span {
	until := e.rule.deadline()
	switch {
	case e.role == proxies:
		return []Span{{TCP, e.rule.Ports, Access{Proxy: true}}}
	case e.role == denies:
		return e.rule.coverage(Access{Deny: true})
	case e.role == allows && e.byName:
		return e.rule.nameOpenings()
	case e.role == allows:
		return e.rule.coverage(Access{Any: until})
	case e.byName: // at a public address, an exempt name is an ordinary allowed one
		return append(e.rule.coverage(Access{Exempt: until}), e.rule.nameOpenings()...)
	default:
		return e.rule.coverage(Access{Exempt: until})
	}
}

// access returns what one entry says about the target's port.
func (e entry) access(t Target) Access { return Spans(e.spans()).At(t.Proto.Transport(), t.Port) }

// coverage is the reach of an address rule, an exemption or a deny rule: everything, unless
// the rule narrows it.
func (r Rule) coverage(access Access) []Span {
	ports := r.portsOr(AllPorts)[0]
	if r.Scheme != Other {
		return []Span{{r.Scheme.Transport(), ports, access}}
	}
	var spans []Span
	for _, transport := range transports {
		if transport != Other || !r.HasPorts() {
			spans = append(spans, Span{transport, ports, access})
		}
	}
	return spans
}

// coversWholeHost reports whether a deny rule leaves no port worth a lookup.
func (r Rule) coversWholeHost() bool {
	return r.Scheme == Other && (!r.HasPorts() || r.Ports == AllPorts)
}

// nameOpenings is the reach of an allowed name.
func (r Rule) nameOpenings() []Span {
	until := r.deadline()
	var spans []Span
	for _, ports := range r.portsOr(onePort(HTTPPort), onePort(HTTPSPort)) {
		switch r.Scheme {
		case TLS:
			spans = append(spans, Span{TCP, ports, Access{TLS: until}})
		case HTTP:
			spans = append(spans, Span{TCP, ports, Access{HTTP: until}})
		case TCP, UDP:
			spans = append(spans, Span{r.Scheme, ports, Access{Any: until}})
		default:
			spans = append(spans, r.checkedByPort(ports)...)
		}
	}
	return spans
}

// checkedByPort opens ports for a name that came with no scheme.
func (r Rule) checkedByPort(ports PortRange) []Span {
	until := r.deadline()
	either := Access{TLS: until, Plain: until}
	var spans []Span
	for _, band := range []Span{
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

// portsOr returns the ports that the rule gave, else those of its scheme, else the defaults.
func (r Rule) portsOr(defaults ...PortRange) []PortRange {
	switch {
	case r.HasPorts():
		return []PortRange{r.Ports}
	case r.Scheme == TLS:
		return []PortRange{onePort(HTTPSPort)}
	case r.Scheme == HTTP:
		return []PortRange{onePort(HTTPPort)}
	default:
		return defaults
	}
}

func onePort(port uint16) PortRange { return PortRange{port, port} }
