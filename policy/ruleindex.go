package policy

import "iter"

// RuleIndex finds the rules that may cover a rule without comparing it with all of them.
type RuleIndex struct{ index *index }

// NewRuleIndex indexes rules as those of one list. They must stay where they are.
func NewRuleIndex(list List, rules ...[]Rule) RuleIndex {
	return RuleIndex{indexOf(role(list), rules...)}
}

// Around yields the rules for the same domain or range as rule, or for one above it. Whatever
// covers rule is among them, and of two rules that overlap, one is around the other.
func (x RuleIndex) Around(rule *Rule) iter.Seq[Listed] {
	return func(yield func(Listed) bool) { x.visitAround(rule, yield) }
}

// visitAround stands apart so that Around is inlined, and a loop over it allocates nothing.
func (x RuleIndex) visitAround(rule *Rule, visit func(Listed) bool) {
	for _, e := range x.index.forSocket(rule.Path) {
		if !visit(e.listed()) {
			return
		}
	}
	for _, prefix := range rule.prefixes() {
		for e := range x.index.rangesOf(prefix.Addr()).around(prefix) {
			if !visit(e.listed()) {
				return
			}
		}
	}
	if rule.Kind != NameRule {
		return
	}
	for e := range x.index.names.above(rule.Pattern.Suffix()) {
		if !visit(e.listed()) {
			return
		}
	}
}

func (e entry) listed() Listed { return Listed{e.rule, List(e.role)} }
