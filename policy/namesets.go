package policy

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"time"
)

// NameClassifier returns a function that appends a name's class to key. Names of one class match
// the same rules, and so have the same NameSpans. It is quick however many labels the name has.
func (p *Policy) NameClassifier() func(key []byte, name string) []byte {
	var secretHosts []Rule
	for _, secret := range p.secrets {
		secretHosts = append(secretHosts, secret.Hosts...)
	}
	classifiers := [...]func([]byte, string) []byte{p.index.classifier(), p.opaque.classifier(), indexOf(secretHosts).classifier()}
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
	longest := 0
	for suffix := range x.names {
		longest = max(longest, len(suffix))
	}
	suffixless := slices.DeleteFunc(slices.Clone(x.names[""]), func(e entry) bool { return e.rule.Pattern.Base == "" })
	appendMatches := func(key []byte, name, suffix string, entries []entry) []byte {
		for i, e := range entries {
			if e.rule.Pattern.Matches(name) {
				key = binary.AppendUvarint(append(append(key, suffix...), 0), uint64(i))
			}
		}
		return key
	}
	return func(key []byte, name string) []byte {
		for start := max(0, len(name)-longest); start < len(name); start++ {
			if start == 0 || name[start-1] == '.' {
				key = appendMatches(key, name, name[start:], x.names[name[start:]])
			}
		}
		return appendMatches(key, name, "", suffixless)
	}
}

// NameLimits yields each pattern that denies or inspects names, with spans that say only that. The
// kernel goes by them for a hello whose name was never looked up. A pattern may come more than once,
// and a wildcard is inspected whole, although opaque may list names below it.
func (p *Policy) NameLimits() iter.Seq2[Pattern, Spans] {
	return func(yield func(Pattern, Spans) bool) {
		known := map[shape]Spans{}
		for _, e := range p.limitingEntries() {
			like := e.shape()
			if _, found := known[like]; !found {
				known[like] = limitsIn(e.spans())
			}
			// "*" is an address rule too.
			if spans := known[like]; spans != nil && e.rule.Pattern.Base != "" && !yield(e.rule.Pattern, spans) {
				return
			}
		}
	}
}

// limitingEntries returns every entry that entriesFor could return, and that denies or inspects.
func (p *Policy) limitingEntries() (found []entry) {
	inspect := func(rule *Rule) { found = append(found, entry{rule: rule, role: inspects, byName: true}) }
	for _, secret := range p.secrets {
		for i := range secret.Hosts {
			inspect(&secret.Hosts[i])
		}
	}
	for _, entries := range p.index.names {
		for _, e := range entries {
			pattern := e.rule.Pattern
			if e.role == denies || e.rule.IsRequest() {
				found = append(found, e)
			}
			if ports, isHTTPS := e.httpsPort(); isHTTPS && p.Inspect.Value && (pattern.IsWildcard() || !p.IsOpaque(pattern.Base, ports.First)) {
				inspect(&Rule{Pattern: pattern, Scheme: TLS, Ports: ports})
			} else if e.opensOneTLSPort() && p.HasSecret(strings.ReplaceAll(pattern.Base, "*", "x"), e.rule.Ports.First) {
				inspect(e.rule)
			}
		}
	}
	return found
}

// shape is all that an entry's spans depend on. A long list has few.
type shape struct {
	role      role
	scheme    Proto
	ports     PortRange
	until     time.Duration
	isRequest bool
}

func (e entry) shape() shape {
	return shape{e.role, e.rule.Scheme, e.rule.Ports, e.rule.Until, e.rule.IsRequest()}
}

func limitsIn(spans []Span) Spans {
	for i, span := range spans {
		spans[i].Access = Access{Deny: span.Access.Deny, Inspect: span.Access.Inspect}
	}
	return MergeSpans(spans)
}

// MergeSpans returns what overlapping spans say together.
func MergeSpans(spans []Span) Spans { return flatten(spans, mergeAll) }
