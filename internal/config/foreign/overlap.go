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

// eachOverlap visits the pairs of rules that could name the same host and port. Of denials that
// name the same hosts and ports, it visits the first.
func eachOverlap(allowed, denied []policy.Rule, visit func(allow, deny *policy.Rule)) {
	if denied = distinctHosts(denied); len(denied) == 0 {
		return
	}
	allows, denies := policy.NewRuleIndex(len(allowed)), policy.NewRuleIndex(len(denied))
	allows.Add(policy.AllowList, allowed)
	denies.Add(policy.DenyList, denied)
	compare := func(allow, deny *policy.Rule) {
		if (policy.Listed{Rule: allow}).Overlaps(policy.Listed{Rule: deny, List: policy.DenyList}) {
			visit(allow, deny)
		}
	}
	for i := range allowed {
		for deny := range denies.Around(&allowed[i]) {
			compare(&allowed[i], deny.Rule)
		}
	}
	for i := range denied {
		for allow := range allows.Around(&denied[i]) {
			compare(allow.Rule, &denied[i])
		}
	}
}

// distinctHosts keeps thousands of paths on one host from each being compared with every rule.
func distinctHosts(rules []policy.Rule) (kept []policy.Rule) {
	seen := map[policy.Rule]bool{}
	for _, rule := range rules {
		key := rule
		if key.Source = (policy.Source{}); rule.IsRequest() {
			key.Methods, key.URLPath = "GET", ""
		}
		if !seen[key] {
			seen[key], kept = true, append(kept, rule)
		}
	}
	return kept
}
