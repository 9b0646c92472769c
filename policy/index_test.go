package policy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestTheIndexFindsWhatASearchOfEveryRuleDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomRange := func() netip.Prefix {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(random.IntN(256))})
		if random.IntN(4) == 0 {
			addr = netip.AddrFrom16([16]byte{0: 0x20, 15: byte(random.IntN(256))})
		}
		return netip.PrefixFrom(addr, addr.BitLen()-random.IntN(9)).Masked()
	}
	for range 200 {
		rules := make([]Rule, random.IntN(60))
		for i := range rules {
			rules[i] = Rule{Kind: AddressRule, Prefix: randomRange(), Source: Source{Line: i}}
		}
		index := NewRuleIndex(DenyList, rules)
		for range 20 {
			asked := Rule{Kind: AddressRule, Prefix: randomRange()}
			want := slices.DeleteFunc(slices.Clone(rules), func(rule Rule) bool { return !encloses(rule.Prefix, asked.Prefix) })
			slices.SortStableFunc(want, func(a, b Rule) int { return b.Prefix.Bits() - a.Prefix.Bits() })
			var got []Rule
			for found := range index.Around(&asked) {
				got = append(got, *found.Rule)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("around %s in %v:\ngot  %v\nwant %v", asked, rules, got, want)
			}
		}
	}
}

func TestADecisionAllocatesNothing(t *testing.T) {
	p := inspectingPolicy(t, "inspect=on, preset=github, repo=acme/app, allow=*.a.test, allow=192.0.2.0/24, deny=x.a.test, secret=KEY=a.test")
	for _, text := range []string{"GET https://a.test/v1/things", "POST https://api.github.com/repos/acme/app/issues", "x.a.test", "192.0.2.1:22", "unlisted.test", "a.test:22"} {
		request := Request{Target: requestOf(t, text), Header: []Field{{"Accept", "*/*"}}}
		if count := testing.AllocsPerRun(10, func() { p.DecideRequest(&request) }); count != 0 {
			t.Errorf("%s takes %v allocations", text, count)
		}
	}
}
