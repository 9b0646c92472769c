package unixsockets

import (
	"slices"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Rules returns a policy's word on each socket that it does not simply allow.
func Rules(p *policy.Policy, found []Socket) map[string]loader.UnixRule {
	found = slices.Clip(found)
	for _, rule := range p.DeniedSockets() {
		for _, path := range Spellings(rule) {
			found = append(found, Socket{Path: path})
		}
	}
	rules := map[string]loader.UnixRule{}
	for _, socket := range found {
		decision := p.Decide(policy.Target{Proto: policy.Unix, Host: socket.Path})
		// Audit must see every lookup, and nothing is lost by refusing what libc only probes.
		if socket.Quiet && decision.Reason != policy.ReasonExempt {
			decision.Verdict = policy.Deny
		}
		if decision.Verdict != policy.Allow {
			rules[socket.Path] = loader.UnixRule{Verdict: decision.Verdict, Reason: decision.Reason, Quiet: socket.Quiet}
		}
	}
	return rules
}

// Refused returns the paths that rules refuse.
func Refused(rules map[string]loader.UnixRule) []string {
	var paths []string
	for path, rule := range rules {
		if rule.Verdict == policy.Deny {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// DefaultRules returns the rules of a guard with no policy.
func DefaultRules(group cgroup.Group) map[string]loader.UnixRule {
	empty, _ := policy.New() // no rule, no error
	found, _ := new(Finder).Find(group)
	return Rules(empty, found)
}

// DefaultExits returns the Unix sockets that a guard with no policy refuses.
func DefaultExits(group cgroup.Group) []string { return Refused(DefaultRules(group)) }

// IsExit reports whether a Unix socket is that of a service which would act for an agent in group.
func IsExit(group cgroup.Group, path string) bool { return slices.Contains(DefaultExits(group), path) }
