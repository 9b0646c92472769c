package loader

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// ruleKeyHeadBits is the length of what comes before the address in a rule_key.
const ruleKeyHeadBits = 32

// ruleTables mirrors the two halves of the address_rules map. One is in force, and a new policy
// is written to the other.
type ruleTables struct {
	mu     sync.Mutex
	halves *[2]ruleTable // nil until read from the kernel
	held   []Set         // what the policy in force uses
}

// ruleTable has keys whose Table is 0, whichever half it is.
type ruleTable map[bpf.GuardRuleKey]bpf.GuardRule

// compileRules links each range to the next wider one, so that the kernel can visit all that hold
// an address. It returns the sets that it acquired, even with an error.
func (g *Guard) compileRules(ranges []policy.Range) (ruleTable, []Set, error) {
	table := make(ruleTable, len(ranges))
	var held []Set
	var wider []netip.Prefix
	for i, r := range ranges {
		prefix := r.Prefix
		if i == 0 || !slices.Equal(r.Spans, ranges[i-1].Spans) {
			set, err := g.Acquire(r.Spans)
			if err != nil {
				return nil, held, err
			}
			held = append(held, set)
		}
		for len(wider) > 0 && !wider[len(wider)-1].Contains(prefix.Addr()) {
			wider = wider[:len(wider)-1]
		}
		rule := bpf.GuardRule{Set: uint64(held[len(held)-1])}
		if len(wider) > 0 {
			rule.ParentLength = toRuleKey(wider[len(wider)-1]).PrefixLength
		}
		table[toRuleKey(prefix)] = rule
		wider = append(wider, prefix)
	}
	return table, held, nil
}

func toRuleKey(prefix netip.Prefix) bpf.GuardRuleKey {
	return bpf.GuardRuleKey{
		PrefixLength: uint32(ruleKeyHeadBits + 128 - prefix.Addr().BitLen() + prefix.Bits()),
		Ipv4:         uint16(toFlag(prefix.Addr().Is4())),
		Addr:         toAddress(prefix.Addr()),
	}
}

// stageRules returns a half that holds wanted, writing to the one not in force if it must.
func (g *Guard) stageRules(wanted ruleTable, inForce uint8) (half uint8, err error) {
	rules := &g.rules
	if rules.halves == nil {
		if rules.halves, err = g.readRules(); err != nil {
			return 0, err
		}
	}
	if maps.Equal(rules.halves[inForce], wanted) {
		return inForce, nil
	}
	half = 1 - inForce
	if err := g.writeRules(half, rules.halves[half], wanted); err != nil {
		rules.halves = nil
		return 0, fmt.Errorf("write the address rules: %w", err)
	}
	rules.halves[half] = wanted
	return half, nil
}

func (g *Guard) readRules() (*[2]ruleTable, error) {
	halves := [2]ruleTable{{}, {}}
	err := each(g.maps[bpf.GuardMapAddressRules], func(key bpf.GuardRuleKey, rule bpf.GuardRule) {
		half := key.Table & 1
		key.Table = 0
		halves[half][key] = rule
	})
	if err != nil {
		return nil, fmt.Errorf("read the address rules: %w", err)
	}
	return &halves, nil
}

func (g *Guard) writeRules(half uint8, present, wanted ruleTable) error {
	m := g.maps[bpf.GuardMapAddressRules]
	for key := range present {
		if _, keep := wanted[key]; !keep {
			key.Table = uint16(half)
			if err := remove(m, key); err != nil {
				return err
			}
		}
	}
	var keys []bpf.GuardRuleKey
	var values []bpf.GuardRule
	for key, rule := range wanted {
		if present[key] != rule {
			key.Table = uint16(half)
			keys, values = append(keys, key), append(values, rule)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	_, err := m.BatchUpdate(keys, values, nil)
	return err
}
