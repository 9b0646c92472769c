package foreign

import (
	"strings"

	"github.com/egressd/egressd/policy"
)

// add turns a target into a rule for each of its ports.
func (r *ciliumReader) add(target ciliumTarget, ports []policy.Rule, list policy.List) {
	l := r.into
	isOneLabel := strings.HasPrefix(target.Text, "*.")
	if isOneLabel {
		target.Text = "*" + target.Text
	}
	host, err := ciliumDialect.parse(target.Text, list)
	if host.Source = target.Source; err != nil {
		l.leaveOut(ciliumDialect, list, target.Source, err)
		return
	}
	except := l.translate(ciliumDialect, policy.DenyList, target.except).Rules
	section := Section{List: list}
	pieces := l.cutRanges(r.file, []policy.Rule{host}, newHoles(except))
	if !l.admit(r.file, target.Source, len(pieces)*max(len(ports)-1, 0)) {
		return
	}
	for _, rule := range pieces {
		for _, port := range ports {
			// "tcp://" would turn off the check of the name inside TLS.
			if rule.Scheme, rule.Ports = port.Scheme, port.Ports; list == policy.AllowList && rule.Kind == policy.NameRule && port.Scheme == policy.TCP {
				rule.Scheme = policy.Other
			}
			if rule.Validate(list) == nil { // a piece of a range may lie in the floor, which stays shut
				section.Rules = append(section.Rules, rule)
				l.explainPorts(ciliumDialect, list, rule, "")
			}
		}
	}
	switch l.Sections = append(l.Sections, section); {
	case list == policy.DenyList:
		l.keep(section)
	case isOneLabel:
		r.oneLabel = append(r.oneLabel, section.Rules...)
	default:
		r.allowed = append(r.allowed, section.Rules...)
	}
}

// labelInitials are the characters with which a label can start.
const labelInitials = "abcdefghijklmnopqrstuvwxyz0123456789_"

// keepAllowed spells "exactly one label below x", for which there is no pattern, as the subdomains
// of x with a denial of the deeper ones. Where that denial would shut what another rule opens, it
// spells a rule for each initial instead.
func (r *ciliumReader) keepAllowed() {
	l := r.into
	deeper := make([]policy.Rule, len(r.oneLabel))
	for i, rule := range r.oneLabel {
		deeper[i] = policy.Rule{Pattern: policy.Pattern{Base: "*." + rule.Pattern.Base, Scope: policy.Subdomains}, Source: rule.Source}
	}
	needed := map[policy.Pattern]bool{}
	note := func(dots func(policy.Pattern) int) func(allow, deny *policy.Rule) {
		return func(allow, deny *policy.Rule) {
			needed[deny.Pattern] = needed[deny.Pattern] || dots(allow.Pattern) > strings.Count(deny.Pattern.Base, ".")
		}
	}
	eachOverlap(r.allowed, deeper, note(mostDots))
	eachOverlap(r.oneLabel, deeper, note(func(p policy.Pattern) int { return strings.Count(p.Base, ".") + 1 }))
	l.keep(Section{policy.AllowList, r.allowed})
	for i, rule := range r.oneLabel {
		if !needed[deeper[i].Pattern] {
			l.keep(Section{policy.AllowList, []policy.Rule{rule}})
			l.keep(Section{policy.DenyList, deeper[i : i+1]})
			l.advise(`Cilium's "*.x" is one label deep, so "+.x" is allowed and "+.*.x" denied; that denial holds against rules that you add later too`)
			continue
		}
		base := rule.Pattern.Base
		for _, initial := range labelInitials {
			rule.Pattern = policy.Pattern{Base: string(initial) + "*." + base}
			l.keep(Section{policy.AllowList, []policy.Rule{rule}})
		}
	}
}

// mostDots is how many dots a name that the pattern matches can have.
func mostDots(p policy.Pattern) int {
	if p.Scope != policy.Exact {
		return policy.MaxNameLength
	}
	return strings.Count(p.Base, ".")
}
