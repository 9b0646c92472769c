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

// mostPerDomain keeps the time linear where thousands of rules share one domain or range. Past it,
// a comparison gives the answer that allows less.
const mostPerDomain = 100

// hostsOf returns the distinct hosts and ports of denials, and the first denial for each. One for
// some requests counts for its whole host.
func hostsOf(denied []policy.Rule) (hosts []policy.Rule, first map[policy.Rule]*policy.Rule) {
	first = map[policy.Rule]*policy.Rule{}
	sharing := map[policy.Rule]int{}
	for i, rule := range denied {
		if rule.IsRequest() {
			rule = policy.Rule{Pattern: rule.Pattern, Ports: rule.Ports}
		}
		domain := policy.Rule{Kind: rule.Kind, Prefix: rule.Prefix, Path: rule.Path}
		if rule.Kind == policy.NameRule {
			domain.Pattern = policy.Pattern{Base: rule.Pattern.Suffix(), Scope: policy.Tree}
		}
		if rule.Source = (policy.Source{}); first[rule] == nil && sharing[domain] >= mostPerDomain {
			rule = domain
		}
		if first[rule] == nil {
			first[rule], hosts = &denied[i], append(hosts, rule)
			sharing[domain]++
		}
	}
	return hosts, first
}

// isCovered reports whether a rule in the index settles all that rule speaks of.
func isCovered(index policy.RuleIndex, rule policy.Listed) bool {
	compared := 0
	for other := range index.Around(rule.Rule) {
		if other.Covers(rule) {
			return true
		}
		if compared++; compared == mostPerDomain {
			break
		}
	}
	return false
}

// eachOverlap visits the pairs of rules that could name the same host and port, as hostsOf reads the denials.
func eachOverlap(allowed, denied []policy.Rule, visit func(allow, deny *policy.Rule)) {
	if len(denied) == 0 {
		return
	}
	hosts, first := hostsOf(denied)
	allows, denies := policy.NewRuleIndex(policy.AllowList, allowed), policy.NewRuleIndex(policy.DenyList, hosts)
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
