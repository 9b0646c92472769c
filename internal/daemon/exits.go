//go:build linux

package daemon

import (
	"slices"

	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// refreshExits finds the Unix sockets of services that would act for the agent, and gives the
// kernel the policy's word on each. The caller holds d.mu.
func (d *Daemon) refreshExits() error {
	found, _ := d.finder.Find(d.cgroup()) // it still gives the well-known ones
	// The kernel applies the pause itself, so that it can end it too.
	rules := unixRules(d.Policy().WithPause(0), found)
	d.refusing = refusedPaths(rules)
	return d.kernel.SetUnixRules(rules)
}

// Exits returns the Unix sockets that the policy refuses, for the sandbox to hide.
func (d *Daemon) Exits() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refusing
}

func unixRules(p *policy.Policy, found []unixsockets.Socket) map[string]loader.UnixRule {
	for _, rule := range p.DeniedSockets() {
		for _, path := range unixsockets.Spellings(rule) {
			found = append(found, unixsockets.Socket{Path: path})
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

func refusedPaths(rules map[string]loader.UnixRule) []string {
	var paths []string
	for path, rule := range rules {
		if rule.Verdict == policy.Deny {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
