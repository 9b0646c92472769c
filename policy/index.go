package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// role is what a rule does: one of the lists, naming the proxy, or asking for inspection.
type role uint8

const (
	allows  = role(AllowList)
	denies  = role(DenyList)
	exempts = role(ExemptList)
	proxies = role(len(Lists))
	// inspects has the daemon read the requests to a name. It opens nothing.
	inspects = proxies + 1
)

// entry is a rule as it applies to a name, or to an address.
type entry struct {
	rule   *Rule
	role   role
	byName bool
}

func (e entry) opensExactly() bool {
	return e.role != denies && e.role != inspects && !e.rule.Pattern.IsWildcard()
}

// index finds the rules for a host in time that does not grow with their number.
type index struct {
	names     map[string][]entry // by Pattern.Suffix
	addresses map[netip.Prefix][]entry
	lengths   []int // of the keys of addresses
	sockets   map[string][]entry
	exact     []string
	// isClone says that another index shares the entries.
	isClone bool
}

func newIndex(size int) *index {
	return &index{
		names:     make(map[string][]entry, size),
		addresses: map[netip.Prefix][]entry{},
		sockets:   map[string][]entry{},
	}
}

// clone returns an index that can be added to while x is in use.
func (x *index) clone() *index {
	return &index{
		names: maps.Clone(x.names), addresses: maps.Clone(x.addresses), sockets: maps.Clone(x.sockets),
		lengths: slices.Clip(x.lengths), exact: slices.Clip(x.exact), isClone: true,
	}
}

// own returns entries in a form that is safe to append to.
func (x *index) own(entries []entry) []entry {
	if x.isClone {
		return slices.Clip(entries)
	}
	return entries
}

func (x *index) add(rule *Rule, as role) {
	if rule.Kind == SocketRule {
		x.sockets[rule.Path] = append(x.own(x.sockets[rule.Path]), entry{rule: rule, role: as})
		return
	}
	for _, prefix := range rule.prefixes() {
		x.addAddress(prefix, entry{rule: rule, role: as})
	}
	if rule.Kind == NameRule && !rule.namesLoopback() {
		x.addName(entry{rule: rule, role: as, byName: true})
	}
}

func (x *index) addAddress(prefix netip.Prefix, e entry) {
	if e.role == allows && IsPrivate(prefix) {
		e.role = exempts
	}
	x.addresses[prefix] = append(x.own(x.addresses[prefix]), e)
	if !slices.Contains(x.lengths, prefix.Bits()) {
		x.lengths = append(x.lengths, prefix.Bits())
	}
}

func (x *index) addName(e entry) {
	suffix := e.rule.Pattern.Suffix()
	known := x.names[suffix]
	if e.role != proxies && e.opensExactly() && !slices.ContainsFunc(known, entry.opensExactly) {
		x.exact = append(x.exact, suffix)
	}
	x.names[suffix] = append(x.own(known), e)
}

// forName returns the entries that match a name, those with the longest suffix first.
func (x *index) forName(name string) []entry {
	var found []entry
	for suffix, more := name, name != ""; more; {
		for _, e := range x.names[suffix] {
			if e.rule.Pattern.Matches(name) {
				found = append(found, e)
			}
		}
		more = suffix != ""
		_, suffix, _ = strings.Cut(suffix, ".")
	}
	return found
}

func (x *index) forAddress(addr netip.Addr) []entry {
	var found []entry
	for _, bits := range x.lengths {
		if prefix, err := addr.Prefix(bits); err == nil {
			found = append(found, x.addresses[prefix]...)
		}
	}
	return found
}

// forSocket returns the entries for a socket's folded path, and for each folder that holds it.
func (x *index) forSocket(path string) []entry {
	found := slices.Clip(x.sockets[path])
	for end := len(path) - 2; end >= 0 && path[0] == '/'; end-- {
		if path[end] == '/' {
			found = append(found, x.sockets[path[:end+1]]...)
		}
	}
	return found
}
