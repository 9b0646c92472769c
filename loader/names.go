package loader

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// nameLimit is what one rule says of a whole name, or with a leading dot of the names below one.
type nameLimit struct {
	text  string
	hash  uint64
	spans policy.Spans
}

// compileNameLimits returns the rules that deny or inspect names, in the form that bpf/names.h
// describes. They serve hellos whose name has no grant.
func compileNameLimits(p *policy.Policy, sets *setCache) (ruleTable, error) {
	var plain, globs []nameLimit
	for pattern, spans := range p.NameLimits() {
		list := &plain
		if strings.Contains(pattern.Base, "*") {
			list = &globs
		}
		if pattern.Scope != policy.Subdomains {
			*list = append(*list, nameLimit{pattern.Base, hashName(pattern.Base), spans})
		}
		if pattern.Scope != policy.Exact {
			*list = append(*list, nameLimit{"." + pattern.Base, hashName("." + pattern.Base), spans})
		}
	}
	table := make(ruleTable, 0, len(plain))
	err := eachMerged(plain, sets, func(limit nameLimit, set Set) {
		table = append(table, ruleEntry{toNameKey(bpf.GuardRuleKindRULE_NAME, limit.hash), bpf.GuardRule{Set: uint64(set)}})
	})
	if err != nil {
		return nil, err
	}
	var letters ruleTable
	err = eachMerged(globs, sets, func(limit nameLimit, set Set) { letters = appendGlob(letters, limit.text, set) })
	return append(table, letters...), err
}

// eachMerged visits each hash once, in order, with the set of all that the limits say of it.
func eachMerged(limits []nameLimit, sets *setCache, visit func(nameLimit, Set)) error {
	slices.SortFunc(limits, func(a, b nameLimit) int { return cmp.Compare(a.hash, b.hash) })
	for len(limits) > 0 {
		limit := limits[0]
		var more []policy.Span
		for limits = limits[1:]; len(limits) > 0 && limits[0].hash == limit.hash; limits = limits[1:] {
			more = append(more, limits[0].spans...)
		}
		if more != nil {
			limit.spans = policy.MergeSpans(append(more, limit.spans...))
		}
		set, err := sets.of(limit.spans)
		if err != nil {
			return err
		}
		visit(limit, set)
	}
	return nil
}

func appendGlob(letters ruleTable, text string, set Set) ruleTable {
	if text[0] != '.' {
		text = "\x00" + text
	}
	next := uint32(len(letters) + len(text))
	for _, letter := range slices.Backward([]byte(text)) {
		key := toNameKey(bpf.GuardRuleKindRULE_GLOB, uint64(len(letters))<<32)
		letters = append(letters, ruleEntry{key, bpf.GuardRule{Next: next, Letter: uint32(letter)}})
	}
	letters[next-1].rule.Set = uint64(set)
	return letters
}

// hashName is FNV-1a, from the text's end.
func hashName(text string) uint64 {
	const fnvStart, fnvPrime = 0xcbf29ce484222325, 0x100000001b3
	hash := uint64(fnvStart)
	for i := len(text) - 1; i >= 0; i-- {
		hash = (hash ^ uint64(text[i])) * fnvPrime
	}
	return hash
}

// toNameKey puts a number in network order, so that compareRules orders the keys as their numbers.
func toNameKey(kind bpf.GuardRuleKind, number uint64) bpf.GuardRuleKey {
	var addr [16]byte
	binary.BigEndian.PutUint64(addr[:], number)
	return bpf.GuardRuleKey{PrefixLength: ruleKeyHeadBits + 128, Kind: uint16(kind), Addr: toAddress(netip.AddrFrom16(addr))}
}
