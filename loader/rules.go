package loader

import (
	"fmt"
	"maps"
	"net/netip"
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
	staged *Staged       // the change that may be committed, if any
}

// ruleTable has keys whose Table is 0, whichever half it is.
type ruleTable map[bpf.GuardRuleKey]bpf.GuardRule

// setCache acquires each slice of spans once, however many rules share it.
type setCache struct {
	acquire func(policy.Spans) (Set, error)
	known   map[spansIdentity]Set
}

type spansIdentity struct {
	first  *policy.Span
	length int
}

func (c *setCache) of(spans policy.Spans) (set Set, err error) {
	if len(spans) == 0 {
		return 0, nil
	}
	if c.known == nil {
		c.known = map[spansIdentity]Set{}
	}
	identity := spansIdentity{&spans[0], len(spans)}
	if set = c.known[identity]; set == 0 {
		set, err = c.acquire(spans)
		c.known[identity] = set
	}
	return set, err
}

// compileRanges links each range to the next wider one, so that the kernel can visit all that hold
// an address.
func compileRanges(ranges []policy.Range, sets *setCache) (ruleTable, error) {
	table := make(ruleTable, len(ranges))
	var wider []netip.Prefix
	for _, r := range ranges {
		set, err := sets.of(r.Spans)
		if err != nil {
			return nil, err
		}
		for len(wider) > 0 && !wider[len(wider)-1].Contains(r.Prefix.Addr()) {
			wider = wider[:len(wider)-1]
		}
		rule := bpf.GuardRule{Set: uint64(set)}
		if len(wider) > 0 {
			rule.ParentLength = toRuleKey(wider[len(wider)-1]).PrefixLength
		}
		table[toRuleKey(r.Prefix)] = rule
		wider = append(wider, r.Prefix)
	}
	return table, nil
}

func toRuleKey(prefix netip.Prefix) bpf.GuardRuleKey {
	kind := bpf.GuardRuleKindRULE_IPV6
	if prefix.Addr().Is4() {
		kind = bpf.GuardRuleKindRULE_IPV4
	}
	return bpf.GuardRuleKey{
		PrefixLength: uint32(ruleKeyHeadBits + 128 - prefix.Addr().BitLen() + prefix.Bits()),
		Kind:         uint16(kind),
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
	writes := batch[bpf.GuardRuleKey, bpf.GuardRule]{to: m}
	for key, rule := range wanted {
		if old, found := present[key]; !found || old != rule {
			key.Table = uint16(half)
			writes.put(key, rule)
		}
	}
	return writes.finish()
}
