package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Listed is a rule together with the list that gives it its meaning.
type Listed struct {
	*Rule
	List List
}

// Covers reports whether a settles every target that b speaks of: by opening it at least as far,
// or by denying it. It errs towards false.
func (a Listed) Covers(b Listed) bool {
	if !a.coversHosts(b.Rule) || !a.coversRequests(b) {
		return false
	}
	mine := a.spans()
	for _, wanted := range b.spans() {
		missing := sharedPorts(wanted, wanted)
		for _, span := range mine { // those that include one Access never overlap
			if span.Access.includes(wanted.Access) {
				missing -= sharedPorts(span, wanted)
			}
		}
		if missing > 0 {
			return false
		}
	}
	return true
}

// Overlaps reports whether two rules could name the same host and port. It errs towards true,
// but knows nothing of the addresses that a name resolves to.
func (a Listed) Overlaps(b Listed) bool {
	if !a.sharesHosts(b.Rule) || !a.sharesRequests(b.Rule) {
		return false
	}
	theirs := b.spans()
	return slices.ContainsFunc(a.spans(), func(mine Span) bool {
		return slices.ContainsFunc(theirs, func(span Span) bool { return sharedPorts(mine, span) > 0 })
	})
}

func (a Listed) spans() []Span {
	addresses := a.prefixes()
	e := entry{rule: a.Rule, role: role(a.List), byName: a.Kind == NameRule && addresses == nil}
	if e.role == allows && addresses != nil && IsPrivate(addresses[0]) {
		e.role = exempts
	}
	if !a.IsRequest() {
		return e.spans()
	}
	// Methods and paths are compared apart, so these are the ports on which the rule speaks.
	spans := slices.DeleteFunc(e.spans(), func(span Span) bool {
		return span.Transport != TCP || span.Access.Inspect != (a.List == DenyList)
	})
	for i := range spans {
		spans[i].Access.Deny = a.List == DenyList
	}
	return spans
}

// coversRequests reports whether a speaks of every request that b does. An exemption or a tcp://
// rule covers no narrower allow rule, as that one then decides what passes.
func (a Listed) coversRequests(b Listed) bool {
	if !a.IsRequest() {
		return !b.IsRequest() || a.List == DenyList || a.List == AllowList && a.Scheme != TCP
	}
	if a.Methods != "" && (b.Methods == "" || slices.ContainsFunc(b.Methods.list(), func(m string) bool { return !a.Methods.has(m) })) {
		return false
	}
	mine, theirs := splitSegments(a.URLPath), splitSegments(b.URLPath)
	// Only a "*" can match the other's "*".
	return len(mine) <= len(theirs) && slices.EqualFunc(mine, theirs[:len(mine)], func(mine, theirs string) bool {
		return mine == theirs || !strings.Contains(theirs, "%") && matchesStars(mine, theirs)
	})
}

func (r Rule) sharesRequests(other *Rule) bool {
	if !slices.ContainsFunc(r.Methods.list(), other.Methods.has) && !slices.ContainsFunc(other.Methods.list(), r.Methods.has) {
		return false
	}
	mine, _ := loosestReading(r.URLPath)
	theirs, _ := loosestReading(other.URLPath)
	shared := min(len(mine), len(theirs))
	return slices.EqualFunc(mine[:shared], theirs[:shared], func(a, b string) bool {
		return matchesStars(a, b) || matchesStars(b, a) || strings.Contains(a, "*") && strings.Contains(b, "*")
	})
}

func (a Access) includes(b Access) bool {
	return a.Deny || !b.Deny && a.Exempt >= b.Exempt && a.Any >= b.Any && max(a.Any, a.TLS) >= b.TLS &&
		max(a.Any, a.Plain) >= b.Plain && max(a.Any, a.Plain, a.HTTP) >= b.HTTP
}

func sharedPorts(a, b Span) int {
	if a.Transport != b.Transport {
		return 0
	}
	return max(0, int(min(a.Ports.Last, b.Ports.Last))-int(max(a.Ports.First, b.Ports.First))+1)
}

func (r Rule) coversHosts(other *Rule) bool {
	switch addresses := other.prefixes(); {
	case r.Kind == SocketRule || other.Kind == SocketRule:
		return r.Path == other.Path || r.IsFolder() && strings.HasPrefix(other.Path, r.Path)
	case addresses != nil && (other.Kind == AddressRule || other.Pattern.Base != ""):
		return !slices.ContainsFunc(addresses, func(inner netip.Prefix) bool { return !holds(r.prefixes(), inner) })
	default:
		return r.Kind == NameRule && r.Pattern.covers(other.Pattern)
	}
}

// covers matches the other's base as if it were a name: only a "*" can match its "*".
func (p Pattern) covers(other Pattern) bool {
	return (other.Scope == Subdomains || p.Matches(other.Base)) &&
		(other.Scope == Exact || p.Scope != Exact && p.Matches("*."+other.Base))
}

func (r Rule) sharesHosts(other *Rule) bool {
	for _, prefix := range r.prefixes() {
		if slices.ContainsFunc(other.prefixes(), prefix.Overlaps) {
			return true
		}
	}
	mine, theirs := r.Pattern, other.Pattern
	switch {
	case r.Kind != NameRule || other.Kind != NameRule:
		return r.Kind == SocketRule && (r.coversHosts(other) || other.coversHosts(&r))
	case !mine.IsWildcard():
		return theirs.Matches(mine.Base)
	case !theirs.IsWildcard():
		return mine.Matches(theirs.Base)
	default:
		return Pattern{mine.Suffix(), Tree}.Matches(theirs.Suffix()) || Pattern{theirs.Suffix(), Tree}.Matches(mine.Suffix())
	}
}
