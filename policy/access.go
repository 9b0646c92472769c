package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Access is what the rules for one host say about one port. Each duration is a deadline as
// time since boot: zero where no rule opens the port that way, and Forever for a lasting rule.
type Access struct {
	Deny  bool
	Proxy bool // the corporate proxy listens here
	// Inspect opens nothing. It sends whatever else would open the port, a mode or a pause
	// included, through the daemon, which judges each request. What is not TCP is refused.
	Inspect bool
	Exempt  time.Duration // open at a private address
	Any     time.Duration // open with no name check
	TLS     time.Duration // open to a TLS hello for the name
	Plain   time.Duration // open to a stream that does not start with TLS
	HTTP    time.Duration // open to HTTP requests for the name
}

func (a Access) merged(b Access) Access {
	return Access{
		Deny: a.Deny || b.Deny, Proxy: a.Proxy || b.Proxy, Inspect: a.Inspect || b.Inspect, Exempt: max(a.Exempt, b.Exempt),
		Any: max(a.Any, b.Any), TLS: max(a.TLS, b.TLS), Plain: max(a.Plain, b.Plain), HTTP: max(a.HTTP, b.HTTP),
	}
}

// admits reports whether a public address is open to proto. TCP stands for a connection that
// has sent nothing yet.
func (a Access) admits(proto Proto) bool {
	switch proto {
	case TLS:
		return max(a.Any, a.TLS) > 0
	case HTTP:
		return max(a.Any, a.HTTP, a.Plain) > 0
	default:
		return max(a.Any, a.TLS, a.Plain, a.HTTP) > 0
	}
}

// Span is the Access of a range of ports. Protocols without ports have transport Other.
type Span struct {
	Transport Proto
	Ports     PortRange
	Access    Access
}

// Spans is all that the rules say about one host: sorted, with no overlap. It is the form in
// which a policy reaches the kernel, which therefore knows no pattern and no default port.
type Spans []Span

// At returns what the spans say about one port.
func (s Spans) At(transport Proto, port uint16) Access {
	var access Access
	for i := range s {
		if s[i].Transport == transport && s[i].Ports.Contains(port) {
			access = access.merged(s[i].Access)
		}
	}
	return access
}

// NameSpans returns what the name rules say about a folded name.
func (p *Policy) NameSpans(name string) Spans { return spansOf(p.entriesFor(name)) }

// Range is what the address rules that name one range say about it.
type Range struct {
	Prefix netip.Prefix
	Spans  Spans // shared with other ranges
}

// Ranges returns every range that an address rule names, each before those that it holds.
// An address has the merged Access of every range that holds it.
func (p *Policy) Ranges() []Range {
	known := map[shape]Spans{}
	ranges := make([]Range, 0, len(p.index.ipv4)+len(p.index.ipv6))
	for _, table := range []rangeTable{p.index.ipv4, p.index.ipv6} {
		for prefix, entries := range table.each() {
			if len(entries) > 1 {
				ranges = append(ranges, Range{prefix, spansOf(entries)})
				continue
			}
			spans, found := known[entries[0].shape()]
			if !found {
				spans = spansOf(entries)
				known[entries[0].shape()] = spans
			}
			ranges = append(ranges, Range{prefix, spans})
		}
	}
	return ranges
}

// ListenSpans returns the ports on which other machines may reach the agent.
func (p *Policy) ListenSpans() Spans {
	var spans []Span
	for _, ports := range p.Listen {
		spans = append(spans, Span{TCP, ports.Value, Access{Any: Forever}}, Span{UDP, ports.Value, Access{Any: Forever}})
	}
	return flatten(spans, mergeAll)
}

// SharedSpans returns the spans of an address that several names resolve to. A port is open if
// one name opens it, and denied only if all of them deny it.
func SharedSpans(names []Spans) Spans {
	return flatten(slices.Concat(names...), func(active map[Access]int) Access {
		var shared Access
		for access := range active {
			if !access.Deny {
				shared = shared.merged(access)
			}
		}
		shared.Deny = active[Access{Deny: true}] == len(names)
		return shared
	})
}

func spansOf(entries []entry) Spans {
	var spans []Span
	for _, e := range entries {
		spans = e.appendSpans(spans)
	}
	return flatten(spans, mergeAll)
}

func mergeAll(active map[Access]int) Access {
	var all Access
	for access := range active {
		all = all.merged(access)
	}
	if all.Deny {
		return Access{Deny: true}
	}
	return all
}

// flatten cuts overlapping spans at every edge, and has combine say what holds between two
// edges, given how many spans there have each Access.
func flatten(spans []Span, combine func(active map[Access]int) Access) Spans {
	type edge struct {
		at, change int
		access     Access
	}
	const transportWidth = 1 << 17 // so that no range ends where the next transport's begins
	edges := make([]edge, 0, 2*len(spans))
	for _, span := range spans {
		base := int(span.Transport) * transportWidth
		edges = append(edges, edge{base + int(span.Ports.First), 1, span.Access}, edge{base + int(span.Ports.Last) + 1, -1, span.Access})
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	var flat Spans
	active := map[Access]int{}
	for i, e := range edges {
		if active[e.access] += e.change; active[e.access] == 0 {
			delete(active, e.access)
		}
		if len(active) == 0 || edges[i+1].at == e.at {
			continue
		}
		ports := PortRange{uint16(e.at % transportWidth), uint16(edges[i+1].at%transportWidth - 1)}
		flat = flat.extended(Span{Proto(e.at / transportWidth), ports, combine(active)})
	}
	return flat
}

func (s Spans) extended(next Span) Spans {
	if next.Access == (Access{}) {
		return s
	}
	if len(s) > 0 {
		last := &s[len(s)-1]
		if last.Transport == next.Transport && last.Access == next.Access && int(last.Ports.Last)+1 == int(next.Ports.First) {
			last.Ports.Last = next.Ports.Last
			return s
		}
	}
	return append(s, next)
}
