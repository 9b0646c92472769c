package policy_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/egressd/egressd/policy"
)

// TestCoversAgreesWithDecide compares every pair of some rules with what Decide does under them.
func TestCoversAgreesWithDecide(t *testing.T) {
	targets := coverTargets()
	for _, list := range []policy.List{policy.AllowList, policy.DenyList} {
		var layer policy.Layer
		for _, text := range []string{
			"*", "*:22", "a.test", "*.a.test", "+.a.test", "x*.a.test", "x.a.test", "*.x.a.test", "a.test:22", "a.test:20-500", "a.test:*", "https://a.test",
			"udp://a.test:22", "localhost", "127.0.0.1", "192.0.2.1", "192.0.2.0/24", "192.0.2.1:22", "0.0.0.0/0", "10.0.0.1",
		} {
			_ = layer.Add(list, text, policy.Source{}) // "*" cannot be allowed
		}
		rules := layer.Rules[list]
		index := policy.NewRuleIndex(list, rules)
		reach := make([][]policy.Target, len(rules))
		for i := range rules {
			var alone policy.Layer
			alone.Rules[list] = rules[i : i+1]
			p, _ := policy.New(alone)
			reach[i] = slices.DeleteFunc(slices.Clone(targets), func(target policy.Target) bool { return p.Decide(target).Rule == nil })
		}
		for i := range rules {
			for j := range rules {
				a, b := policy.Listed{Rule: &rules[i], List: list}, policy.Listed{Rule: &rules[j], List: list}
				missed := slices.DeleteFunc(slices.Clone(reach[j]), func(target policy.Target) bool { return slices.Contains(reach[i], target) })
				if a.Covers(b) != (len(missed) == 0) {
					t.Errorf("%s: %s covers %s is %v, and it misses %v", list, a.Rule, b.Rule, a.Covers(b), missed)
				}
				if len(missed) < len(reach[j]) && !a.Overlaps(b) {
					t.Errorf("%s: %s does overlap %s", list, a.Rule, b.Rule)
				}
				if a.Covers(b) && !slices.ContainsFunc(slices.Collect(index.Around(b.Rule)), func(l policy.Listed) bool { return l.Rule == a.Rule }) {
					t.Errorf("%s: %s is not around %s", list, a.Rule, b.Rule)
				}
			}
		}
	}
}

func coverTargets() (targets []policy.Target) {
	for _, host := range []string{"a.test", "x.a.test", "xy.a.test", "z.a.test", "y.x.a.test", "localhost", "192.0.2.1", "192.0.2.2", "198.51.100.1", "10.0.0.1", "127.0.0.1", "::1"} {
		for _, proto := range []policy.Proto{policy.TLS, policy.HTTP, policy.UDP, policy.ICMP} {
			for _, port := range []uint16{22, 23, 80, 443, 8443} {
				target := policy.Target{Proto: proto, Host: host, Port: port}
				if addr, err := netip.ParseAddr(host); err == nil {
					target.Host, target.Addr = "", addr
				}
				targets = append(targets, target)
			}
		}
	}
	return targets
}
