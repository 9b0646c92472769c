package lint

import (
	"slices"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// withRequests adds what only the merged policy shows about requests and accounts, and drops the
// warnings about uploads that a secret or a narrow preset answers.
func withRequests(remarks []foreign.Remark, list *foreign.List, path string) []foreign.Remark {
	p, err := policy.New(list.Layer)
	if err != nil { // each rule is valid by now, but two files can define one secret
		return append(remarks, finding(policy.Source{File: path, Line: 1}, foreign.Error, "%v", err))
	}
	answered := map[foreign.Remark]bool{}
	for i := range p.Rules[policy.AllowList] {
		rule := &p.Rules[policy.AllowList][i]
		host := rule.Pattern.Base
		if TakesUploads(host) && !rule.HasPorts() && rule.Scheme != policy.TCP && (p.HasSecret(host, policy.HTTPSPort) || p.Narrows(host)) {
			answered[uploads(rule)] = true
		}
	}
	remarks = slices.DeleteFunc(remarks, func(r foreign.Remark) bool { return answered[r] })
	for _, f := range p.Findings() {
		level := foreign.Warning
		if f.Kind == policy.OpenToAnyAccount {
			level = foreign.Notice // the policy's author chose the preset knowingly
		}
		remarks = append(remarks, finding(f.Source, level, "%s", f.Message))
	}
	return remarks
}
