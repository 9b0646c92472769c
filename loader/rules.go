package loader

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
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
	staged *Staged       // the change that may be committed, if any
}

// ruleTable is sorted by compareRules. Its keys' Table is 0, whichever half it is.
type ruleTable []ruleEntry

type ruleEntry struct {
	key  bpf.GuardRuleKey
	rule bpf.GuardRule
}

var kindOrder = [...]int{
	bpf.GuardRuleKindRULE_IPV4: 0, bpf.GuardRuleKindRULE_IPV6: 1, bpf.GuardRuleKindRULE_NAME: 2, bpf.GuardRuleKindRULE_GLOB: 3,
}

// compareRules orders the keys of addresses as policy.Ranges does, and puts those of names last.
func compareRules(a, b ruleEntry) int {
	if a.key.Kind != b.key.Kind {
		return cmp.Compare(kindOrder[a.key.Kind], kindOrder[b.key.Kind])
	}
	for i, word := range a.key.Addr.Words {
		if other := b.key.Addr.Words[i]; word != other {
			return cmp.Compare(bits.ReverseBytes32(word), bits.ReverseBytes32(other))
		}
	}
	return cmp.Compare(a.key.PrefixLength, b.key.PrefixLength)
}

// setCache acquires each slice of spans once, however many rules share it.
type setCache struct {
	acquire func(policy.Spans) (Set, error)
	known   map[spansIdentity]Set
	spans   map[Set]policy.Spans // what each of those stands for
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
		c.known, c.spans = map[spansIdentity]Set{}, map[Set]policy.Spans{}
	}
	identity := spansIdentity{&spans[0], len(spans)}
	if set = c.known[identity]; set == 0 {
		set, err = c.acquire(spans)
		c.known[identity], c.spans[set] = set, spans
	}
	return set, err
}

// compileRanges links each range to the next wider one, so that the kernel can visit all that hold
// an address. The ranges come in the order of a ruleTable.
func compileRanges(ranges []policy.Range, sets *setCache) (ruleTable, error) {
	table := make(ruleTable, 0, len(ranges))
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
			rule.Next = toRuleKey(wider[len(wider)-1]).PrefixLength
		}
		table = append(table, ruleEntry{toRuleKey(r.Prefix), rule})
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
	if slices.Equal(rules.halves[inForce], wanted) {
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
	var halves [2]ruleTable
	err := each(g.maps[bpf.GuardMapAddressRules], func(key bpf.GuardRuleKey, rule bpf.GuardRule) {
		half := key.Table & 1
		key.Table = 0
		halves[half] = append(halves[half], ruleEntry{key, rule})
	})
	if err != nil {
		return nil, fmt.Errorf("read the address rules: %w", err)
	}
	slices.SortFunc(halves[0], compareRules)
	slices.SortFunc(halves[1], compareRules)
	return &halves, nil
}

// writeRules writes only what differs between two tables.
func (g *Guard) writeRules(half uint8, present, wanted ruleTable) (err error) {
	m := g.maps[bpf.GuardMapAddressRules]
	inHalf := func(key bpf.GuardRuleKey) bpf.GuardRuleKey {
		key.Table = uint16(half)
		return key
	}
	writes := batch[bpf.GuardRuleKey, bpf.GuardRule]{to: m}
	for err == nil && len(present)+len(wanted) > 0 {
		switch {
		case len(wanted) == 0 || len(present) > 0 && compareRules(present[0], wanted[0]) < 0:
			err, present = remove(m, inHalf(present[0].key)), present[1:]
		case len(present) > 0 && present[0] == wanted[0]:
			present, wanted = present[1:], wanted[1:]
		default:
			if len(present) > 0 && present[0].key == wanted[0].key {
				present = present[1:]
			}
			writes.put(inHalf(wanted[0].key), wanted[0].rule)
			wanted = wanted[1:]
		}
	}
	return errors.Join(err, writes.finish())
}
