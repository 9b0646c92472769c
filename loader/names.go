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

// nameLimit is what one rule says of a whole name, or of the names below one. A long deny list has
// one for each rule, so it is small and holds no pointer.
type nameLimit struct {
	hash uint64 // of the name, with a leading dot for those below it
	set  Set
}

// compileNameLimits returns the rules that deny or inspect names, in the form that bpf/names.h
// describes. They serve hellos whose name has no grant.
func compileNameLimits(p *policy.Policy, sets *setCache) (ruleTable, error) {
	var plain, globs []nameLimit
	globTexts := map[uint64]string{}
	add := func(text string, set Set) {
		if limit := (nameLimit{hashName(text), set}); strings.Contains(text, "*") {
			globs, globTexts[limit.hash] = append(globs, limit), text
		} else {
			plain = append(plain, limit)
		}
	}
	for pattern, spans := range p.NameLimits() {
		set, err := sets.of(spans)
		if err != nil {
			return nil, err
		}
		if pattern.Scope != policy.Subdomains {
			add(pattern.Base, set)
		}
		if pattern.Scope != policy.Exact {
			add("."+pattern.Base, set)
		}
	}
	table := make(ruleTable, 0, len(plain))
	err := eachMerged(plain, sets, func(limit nameLimit) {
		table = append(table, ruleEntry{toNameKey(bpf.GuardRuleKindRULE_NAME, limit.hash), bpf.GuardRule{Set: uint64(limit.set)}})
	})
	if err != nil {
		return nil, err
	}
	var letters ruleTable
	err = eachMerged(globs, sets, func(limit nameLimit) { letters = appendGlob(letters, globTexts[limit.hash], limit.set) })
	return append(table, letters...), err
}

// eachMerged visits each hash once, in order, with the set of all that the limits say of it.
func eachMerged(limits []nameLimit, sets *setCache, visit func(nameLimit)) (err error) {
	slices.SortFunc(limits, func(a, b nameLimit) int { return cmp.Compare(a.hash, b.hash) })
	for len(limits) > 0 {
		limit := limits[0]
		var more []policy.Span
		for limits = limits[1:]; len(limits) > 0 && limits[0].hash == limit.hash; limits = limits[1:] {
			if limits[0].set != limit.set {
				more = append(more, sets.spans[limits[0].set]...)
			}
		}
		if more != nil {
			if limit.set, err = sets.of(policy.MergeSpans(append(more, sets.spans[limit.set]...))); err != nil {
				return err
			}
		}
		visit(limit)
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
