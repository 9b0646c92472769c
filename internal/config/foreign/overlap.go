package foreign

import "github.com/egressd/egressd/policy"

// conflictsOf maps each allow rule that overlaps a deny rule to one such rule.
func conflictsOf(allowed, denied []policy.Rule) map[*policy.Rule]*policy.Rule {
	conflicts := map[*policy.Rule]*policy.Rule{}
	eachOverlap(allowed, denied, func(allow, deny *policy.Rule) {
		if conflicts[allow] == nil {
			conflicts[allow] = deny
		}
	})
	return conflicts
}

// eachOverlap visits the pairs of rules that could name the same host and port. A denial of some
// requests counts for its whole host, and of those for one host only the first is visited.
func eachOverlap(allowed, denied []policy.Rule, visit func(allow, deny *policy.Rule)) {
	if len(denied) == 0 {
		return
	}
	var hosts []policy.Rule
	first := map[policy.Rule]*policy.Rule{}
	for i, rule := range denied {
		if rule.IsRequest() {
			rule = policy.Rule{Pattern: rule.Pattern, Ports: rule.Ports}
		}
		if rule.Source = (policy.Source{}); first[rule] == nil {
			first[rule], hosts = &denied[i], append(hosts, rule)
		}
	}
	allows, denies := policy.NewRuleIndex(len(allowed)), policy.NewRuleIndex(len(hosts))
	allows.Add(policy.AllowList, allowed)
	denies.Add(policy.DenyList, hosts)
	compare := func(allow, host *policy.Rule) {
		if (policy.Listed{Rule: allow}).Overlaps(policy.Listed{Rule: host, List: policy.DenyList}) {
			visit(allow, first[*host])
		}
	}
	for i := range allowed {
		for host := range denies.Around(&allowed[i]) {
			compare(&allowed[i], host.Rule)
		}
	}
	for i := range hosts {
		for allow := range allows.Around(&hosts[i]) {
			compare(allow.Rule, &hosts[i])
		}
	}
}
