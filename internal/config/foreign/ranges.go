package foreign

import (
	"net/netip"
	"slices"
	"sort"

	"github.com/egressd/egressd/policy"
)

// holes are the address rules to cut out of ranges, in order of address.
type holes []policy.Rule

func newHoles(rules []policy.Rule) holes {
	var h holes
	for _, rule := range rules {
		if !rule.HasPorts() {
			rule.Ports = schemePorts[rule.Scheme]
		}
		if rule.Kind == policy.AddressRule {
			h = append(h, rule)
		} else if rule.Pattern == (policy.Pattern{Base: "localhost"}) {
			for _, loopback := range []string{"127.0.0.1/32", "::1/128"} {
				h = append(h, policy.Rule{Prefix: netip.MustParsePrefix(loopback), Ports: rule.Ports})
			}
		}
	}
	slices.SortFunc(h, func(a, b policy.Rule) int { return a.Prefix.Addr().Compare(b.Prefix.Addr()) })
	return h
}

// within returns the holes that start in prefix.
func (h holes) within(prefix netip.Prefix) holes {
	first, _ := slices.BinarySearchFunc(h, prefix.Addr(), func(hole policy.Rule, addr netip.Addr) int { return hole.Prefix.Addr().Compare(addr) })
	h = h[first:]
	return h[:sort.Search(len(h), func(i int) bool { return !prefix.Contains(h[i].Prefix.Addr()) })]
}

// cut appends rules for what remains of a range. A hole with ports must be a single address.
func (h holes) cut(rules []policy.Rule, whole policy.Rule) []policy.Rule {
	inside := h.within(whole.Prefix)
	switch {
	case len(inside) == 0:
		return append(rules, whole)
	case slices.ContainsFunc(inside, func(hole policy.Rule) bool { return hole.Prefix.Bits() <= whole.Prefix.Bits() && !hole.HasPorts() }):
		return rules
	case whole.Prefix.IsSingleIP():
		return inside.cutPorts(rules, whole)
	}
	bits, upper := whole.Prefix.Bits(), whole.Prefix.Addr().AsSlice()
	upper[bits/8] |= 0x80 >> (bits % 8)
	middle, _ := netip.AddrFromSlice(upper)
	for _, start := range []netip.Addr{whole.Prefix.Addr(), middle} {
		whole.Prefix = netip.PrefixFrom(start, bits+1)
		rules = inside.cut(rules, whole)
	}
	return rules
}

func (h holes) cutPorts(rules []policy.Rule, address policy.Rule) []policy.Rule {
	next := 1
	upTo := func(end int) {
		if next < end {
			address.Ports = policy.PortRange{First: uint16(next), Last: uint16(end - 1)} //nolint:gosec // both are ports
			rules = append(rules, address)
		}
	}
	for _, hole := range slices.SortedFunc(slices.Values(h), func(a, b policy.Rule) int { return int(a.Ports.First) - int(b.Ports.First) }) {
		upTo(int(hole.Ports.First))
		next = max(next, int(hole.Ports.Last)+1)
	}
	upTo(int(policy.AllPorts.Last) + 1)
	return rules
}

// cutRanges returns rules less the holes. What that adds counts towards the file's limit.
func (l *List) cutRanges(f *File, rules []policy.Rule, h holes) (remaining []policy.Rule) {
	for _, rule := range rules {
		before := len(remaining)
		if rule.Kind != policy.AddressRule {
			remaining = append(remaining, rule)
		} else if remaining = h.cut(remaining, rule); !l.admit(f, rule.Source, len(remaining)-before) {
			break
		}
	}
	return remaining
}
