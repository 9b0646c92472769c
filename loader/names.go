package loader

import (
	"strings"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// addNameLimits adds the rules that deny or inspect names, for hellos whose name has no grant.
func (t ruleTable) addNameLimits(p *policy.Policy, sets *setCache) error {
	limits := map[bpf.GuardRuleKey]policy.Spans{}
	repeats := map[bpf.GuardRuleKey][]policy.Span{}
	add := func(text string, spans policy.Spans) {
		if key := toNameKey(text); limits[key] == nil {
			limits[key] = spans
		} else {
			repeats[key] = append(repeats[key], spans...)
		}
	}
	for pattern, spans := range p.NameLimits() {
		switch suffix := pattern.Suffix(); {
		case suffix == "":
			add("", spans)
		// The kernel has no stars within a label, so such a pattern stands for all below its suffix.
		case pattern.Scope == policy.Subdomains || strings.Contains(pattern.Base, "*"):
			add("."+suffix, spans)
		case pattern.Scope == policy.Tree:
			add("."+suffix, spans)
			fallthrough
		default:
			add(suffix, spans)
		}
	}
	for key, spans := range limits {
		if more := repeats[key]; more != nil {
			spans = policy.MergeSpans(append(more, spans...))
		}
		set, err := sets.of(spans)
		if err != nil {
			return err
		}
		t[key] = bpf.GuardRule{Set: uint64(set)}
	}
	return nil
}

// toNameKey hashes text as bpf/names.h does.
func toNameKey(text string) bpf.GuardRuleKey {
	const fnvStart, fnvPrime = 0xcbf29ce484222325, 0x100000001b3
	hash := uint64(fnvStart)
	for i := len(text) - 1; i >= 0; i-- {
		hash = (hash ^ uint64(text[i])) * fnvPrime
	}
	return bpf.GuardRuleKey{
		PrefixLength: ruleKeyHeadBits + 128,
		Kind:         uint16(bpf.GuardRuleKindRULE_NAME),
		Addr:         bpf.GuardAddress{Words: [4]uint32{uint32(hash), uint32(hash >> 32)}},
	}
}
