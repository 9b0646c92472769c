package lint

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// widestRange is the shortest prefix that is taken for one network.
const widestRange = 8

// Hosts judges each allow and exempt rule by itself.
func Hosts(list *foreign.List, owned []string) []foreign.Remark {
	var findings []foreign.Remark
	for _, section := range list.Sections {
		for i := range section.Rules {
			rule := &section.Rules[i]
			findings = append(findings, judge(rule, section.List, owned)...)
			if section.List == policy.AllowList && isEngineHost(rule.Pattern.Base) && (list.Layer.Strict == nil || list.Layer.Strict.Value) {
				findings = append(findings, surprise(rule.Source,
					`%s has a private address, which a guard refuses for an allowed name; write exempt = ["%s:PORT"] in the policy`, rule, rule.Pattern.Base))
			}
		}
	}
	return findings
}

func judge(rule *policy.Rule, list policy.List, owned []string) []foreign.Remark {
	switch {
	case list == policy.DenyList || rule.Kind == policy.SocketRule:
	case list == policy.AllowList && opensAllOfLoopback(rule):
		return []foreign.Remark{surprise(rule.Source,
			"%s opens every port of this machine's loopback, where a local service may act for the agent; give the port, as in localhost:3000", rule)}
	case rule.Kind == policy.AddressRule:
		return address(rule, list)
	case rule.Pattern.IsWildcard():
		return wildcard(rule, owned)
	case isOpenToUploads(rule):
		return []foreign.Remark{uploads(rule)}
	}
	return nil
}

func address(rule *policy.Rule, list policy.List) []foreign.Remark {
	switch {
	case list == policy.ExemptList && !slices.ContainsFunc(policy.Private, rule.Prefix.Overlaps):
		return []foreign.Remark{surprise(rule.Source, "%s is a public address, so exempting it has no effect; move it to allow", rule)}
	case list == policy.AllowList && rule.Prefix.Bits() < widestRange && !policy.IsPrivate(rule.Prefix):
		return []foreign.Remark{finding(rule.Source, foreign.Warning,
			"%s holds anyone's hosts, and an address rule checks no name; list the ranges that you need", rule)}
	}
	return nil
}

func wildcard(rule *policy.Rule, owned []string) []foreign.Remark {
	suffix := rule.Pattern.Suffix()
	domain, _ := publicsuffix.EffectiveTLDPlusOne(suffix) // "" for a private top level
	isWhole := suffix == domain && strings.Trim(strings.TrimSuffix(rule.Pattern.Base, suffix), "*.") == ""
	switch {
	case sharedServices[suffix] || sharedClouds[domain]:
		return []foreign.Remark{finding(rule.Source, foreign.Error,
			"a wildcard over %s allows a service where anyone can have an account; name the hosts that you need", suffix)}
	case isWhole && !slices.Contains(owned, domain):
		return []foreign.Remark{finding(rule.Source, foreign.Warning,
			"a wildcard over %s allows the whole domain; name the hosts that you need, or pass --owned %[1]s if it is yours", domain)}
	case rule.Pattern.Scope == policy.Tree && isOpenToUploads(rule):
		return []foreign.Remark{uploads(rule)}
	}
	return nil
}

// isOpenToUploads passes a rule that only reads, or that names a path such as one account's.
func isOpenToUploads(rule *policy.Rule) bool {
	return TakesUploads(rule.Pattern.Base) && rule.URLPath == "" && !onlyReads.MatchString(string(rule.Methods))
}

var (
	onlyReads = regexp.MustCompile(`^((GET|HEAD|OPTIONS)\|?)+$`)
	// engineHost matches the names that container engines give their own machine.
	engineHost = regexp.MustCompile(`^(host|gateway)\.[a-z-]+\.internal$`)
)

func isEngineHost(name string) bool {
	return strings.HasSuffix(name, ".internal") && engineHost.MatchString(name)
}

func opensAllOfLoopback(rule *policy.Rule) bool {
	isLoopback := rule.Pattern.Base == "localhost" || rule.Prefix.Addr().IsLoopback()
	return isLoopback && !rule.HasPorts() && rule.Scheme != policy.TLS && rule.Scheme != policy.HTTP
}

func uploads(rule *policy.Rule) foreign.Remark {
	return finding(rule.Source, foreign.Warning,
		"%s takes uploads from any account, or passes requests on, so data can leave through it; remove it unless the work needs it", rule.Pattern.Base)
}
