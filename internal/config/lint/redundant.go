package lint

import (
	"slices"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// mostCompared keeps the time linear where thousands of rules share one domain. Past it, a
// redundant rule may go unreported.
const mostCompared = 32

// redundancies compares a rule with its own list, and with its file's deny rules and presets.
// A rule in another job, profile or file serves other readers.
func redundancies(list *foreign.List, owned []string) []foreign.Remark {
	denied := policy.NewRuleIndex(policy.DenyList, list.Layer.Rules[policy.DenyList])
	var findings []foreign.Remark
	for _, section := range list.Sections {
		var presets []policy.Rule
		if section.List == policy.AllowList && len(section.Rules) > 0 {
			presets = presetRules(list.Layer, section.Rules[0].Source.File)
		}
		findings = append(findings, redundantIn(section, policy.NewRuleIndex(section.List, section.Rules, presets), denied, owned)...)
	}
	return findings
}

// presetRules returns the rules of the presets that one file names.
func presetRules(layer policy.Layer, file string) (rules []policy.Rule) {
	added := map[string]bool{}
	for _, name := range layer.Presets {
		if preset, err := policy.FindPreset(name.Value); err == nil && name.Source.File == file && !added[preset.Name] {
			added[preset.Name], rules = true, append(rules, preset.Rules()...)
		}
	}
	return rules
}

// redundantIn goes backwards, so that of two equal rules the first stays.
func redundantIn(section foreign.Section, peers, denied policy.RuleIndex, owned []string) []foreign.Remark {
	var findings []foreign.Remark
	redundant := map[*policy.Rule]bool{}
	for i := range slices.Backward(section.Rules) {
		rule := policy.Listed{Rule: &section.Rules[i], List: section.List}
		// A wider rule that draws a finding is the one to go, and then this one is needed.
		stays := func(by *policy.Rule) bool {
			isPreset := by.Source.File != rule.Source.File
			return by != rule.Rule && !redundant[by] && (isPreset || len(judge(by, rule.List, owned)) == 0 || by.String() == rule.String())
		}
		denial := cover(denied, rule, func(by *policy.Rule) bool { return rule.List != policy.DenyList && by.Source.File == rule.Source.File })
		if denial != nil {
			findings = append(findings, finding(rule.Source, foreign.Warning,
				"%s is redundant: the deny rule at %s refuses all of it; remove it, or narrow that rule if the work needs it", rule.Rule, denial.Source))
		} else if peer := cover(peers, rule, stays); peer != nil {
			redundant[rule.Rule] = true
			findings = append(findings, finding(rule.Source, foreign.Warning,
				"%s is redundant: the rule at %s covers it; remove this one", rule.Rule, peer.Source))
		}
	}
	slices.Reverse(findings)
	return findings
}

func cover(index policy.RuleIndex, rule policy.Listed, counts func(*policy.Rule) bool) *policy.Rule {
	compared := 0
	for other := range index.Around(rule.Rule) {
		// Only to egressd does a name, such as localhost, stand for addresses.
		if other.Kind == rule.Kind && counts(other.Rule) && other.Covers(rule) {
			return other.Rule
		}
		if compared++; compared == mostCompared {
			break
		}
	}
	return nil
}
