package policy

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// NameClassifier returns a function that appends a name's class to key. Names of one class match
// the same rules, and so have the same NameSpans. It is quick however many labels the name has.
func (p *Policy) NameClassifier() func(key []byte, name string) []byte {
	var secretHosts []Rule
	for _, secret := range p.secrets {
		secretHosts = append(secretHosts, secret.Hosts...)
	}
	classifiers := [...]func([]byte, string) []byte{p.index.classifier(), p.opaque.classifier(), indexOf(denies, secretHosts).classifier()}
	return func(key []byte, name string) []byte {
		for _, classify := range classifiers {
			key = append(classify(key, name), '|')
		}
		return key
	}
}

// classifier names the entries that match by their suffix and their place there. It leaves out
// "*", which matches every name.
func (x *index) classifier() func(key []byte, name string) []byte {
	suffixless := slices.DeleteFunc(slices.Collect(x.names.at("")), func(e entry) bool { return e.rule.Pattern.Base == "" })
	appendMatch := func(key []byte, suffix string, place int) []byte {
		return binary.AppendUvarint(append(append(key, suffix...), 0), uint64(place)) //nolint:gosec // it is not negative
	}
	return func(key []byte, name string) []byte {
		for start := max(0, len(name)-x.names.longest); start < len(name); start++ {
			if start > 0 && name[start-1] != '.' {
				continue
			}
			place := 0
			for e := range x.names.at(name[start:]) {
				if place++; e.rule.Pattern.Matches(name) {
					key = appendMatch(key, name[start:], place)
				}
			}
		}
		for place, e := range suffixless {
			if e.rule.Pattern.Matches(name) {
				key = appendMatch(key, "", place)
			}
		}
		return key
	}
}

// NameLimits yields each pattern that denies or inspects names, with spans that say only that. The
// kernel goes by them for a hello whose name was never looked up. A pattern may come more than once,
// and a wildcard is inspected whole, although opaque may list names below it.
func (p *Policy) NameLimits() iter.Seq2[Pattern, Spans] {
	return func(yield func(Pattern, Spans) bool) {
		known := map[shape]Spans{}
		for e := range p.limitingEntries {
			spans, found := known[e.shape()]
			if !found {
				spans = limitsIn(e.spans())
				known[e.shape()] = spans
			}
			// "*" is an address rule too.
			if spans != nil && e.rule.Pattern.Base != "" && !yield(e.rule.Pattern, spans) {
				return
			}
		}
	}
}

// limitingEntries yields every entry that entriesFor could return, and that denies or inspects.
func (p *Policy) limitingEntries(yield func(entry) bool) {
	for _, secret := range p.secrets {
		for i := range secret.Hosts {
			if !yield(inspectEntry(&secret.Hosts[i])) {
				return
			}
		}
	}
	for _, e := range p.index.names.links {
		if (e.role == denies || e.rule.IsRequest()) && !yield(e.entry) {
			return
		}
		if rule := p.inspectionFor(e.entry); rule != nil && !yield(inspectEntry(rule)) {
			return
		}
	}
}

// inspectionFor returns the part of an entry that inspect = true or a secret has inspected, or nil.
func (p *Policy) inspectionFor(e entry) *Rule {
	pattern := e.rule.Pattern
	if ports, isHTTPS := e.httpsPort(); isHTTPS && p.Inspect.Value && (pattern.IsWildcard() || !p.IsOpaque(pattern.Base, ports.First)) {
		return &Rule{Pattern: pattern, Scheme: TLS, Ports: ports}
	} else if e.opensOneTLSPort() && p.HasSecret(strings.ReplaceAll(pattern.Base, "*", "x"), e.rule.Ports.First) {
		return e.rule
	}
	return nil
}

func limitsIn(spans []Span) Spans {
	for i, span := range spans {
		spans[i].Access = Access{Deny: span.Access.Deny, Inspect: span.Access.Inspect}
	}
	return MergeSpans(spans)
}

// MergeSpans returns what overlapping spans say together.
func MergeSpans(spans []Span) Spans { return flatten(spans, mergeAll) }
