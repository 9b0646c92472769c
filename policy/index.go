package policy

import (
	"maps"
	"net/netip"
	"slices"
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

// index finds the rules for a host without going through the others. Call finish after add, and
// before any search.
type index struct {
	names      nameTable
	ipv4, ipv6 rangeTable
	sockets    map[string][]entry
}

// newIndex returns an empty index with room for lists, which spares a long one much copying.
func newIndex(lists ...[]Rule) *index {
	var names, ipv4, ipv6 int
	for _, rules := range lists {
		for i := range rules {
			switch addr := rules[i].Prefix.Addr(); {
			case addr.Is4():
				ipv4++
			case addr.Is6():
				ipv6++
			default:
				names++
			}
		}
	}
	return &index{newNameTable(names), make(rangeTable, 0, ipv4), make(rangeTable, 0, ipv6), map[string][]entry{}}
}

// indexOf returns a finished index of rules that all have one role.
func indexOf(as role, lists ...[]Rule) *index {
	x := newIndex(lists...)
	for _, rules := range lists {
		for i := range rules {
			x.add(&rules[i], as)
		}
	}
	x.finish()
	return x
}

// clone returns an index that can be added to while x is in use.
func (x *index) clone() *index {
	sockets := maps.Clone(x.sockets)
	for path, entries := range sockets {
		sockets[path] = slices.Clip(entries)
	}
	return &index{x.names.clone(), slices.Clone(x.ipv4), slices.Clone(x.ipv6), sockets}
}

func (x *index) add(rule *Rule, as role) {
	switch rule.Kind {
	case SocketRule:
		x.sockets[rule.Path] = append(x.sockets[rule.Path], entry{rule: rule, role: as})
	case AddressRule:
		x.addAddress(rule.Prefix, entry{rule: rule, role: as})
	default:
		for _, prefix := range rule.prefixes() {
			x.addAddress(prefix, entry{rule: rule, role: as})
		}
		if !rule.namesLoopback() {
			x.names.add(entry{rule: rule, role: as, byName: true})
		}
	}
}

func (x *index) addAddress(prefix netip.Prefix, e entry) {
	if e.role == allows && IsPrivate(prefix) {
		e.role = exempts
	}
	x.rangesOf(prefix.Addr()).add(prefix, e)
}

func (x *index) finish() {
	x.ipv4.sort()
	x.ipv6.sort()
}

func (x *index) rangesOf(addr netip.Addr) *rangeTable {
	if addr.Is4() {
		return &x.ipv4
	}
	return &x.ipv6
}

// appendForName appends the entries that match a name, those with the longest suffix first.
func (x *index) appendForName(found []entry, name string) []entry {
	if name == "" {
		return found
	}
	for e := range x.names.above(name) {
		if e.rule.Pattern.Matches(name) {
			found = append(found, e)
		}
	}
	return found
}

// appendForAddress appends the entries whose ranges hold an address, the narrowest first.
func (x *index) appendForAddress(found []entry, addr netip.Addr) []entry {
	for e := range x.rangesOf(addr).around(single(addr)) {
		found = append(found, e)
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
