//go:build linux

// Package unixsockets gives the kernel a policy's rules for Unix sockets, and finds the sockets that
// are held outside a guard where the kernel's hooks cannot tell.
package unixsockets

import (
	"cmp"
	"slices"
	"strings"

	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Stage puts p's rules for Unix sockets in force, with their deadlines. Its work depends on nothing
// that an agent controls.
func Stage(kernel *loader.Guard, p *policy.Policy) error {
	return kernel.SetSocketRules(compile(p), p.PauseUntil())
}

// compile gives each name that has a rule what the folders above it say too.
func compile(p *policy.Policy) map[string]loader.SocketRule {
	// The entry for /run/ gives /var/run/ one too, or a rule for /var/ would cover it.
	own := map[string]loader.SocketRule{"": {}, "/run/": {}}
	edit := func(names []string, change func(*loader.SocketRule)) {
		for _, name := range names {
			rule := own[name]
			change(&rule)
			own[name] = rule
		}
	}
	edit(Services(), func(r *loader.SocketRule) { r.Service = true })
	edit(append(resolvers, userDatabases), func(r *loader.SocketRule) { r.Quiet = true })
	edit(append(ofEachUser("systemd/notify"), policy.OpenSockets...), func(r *loader.SocketRule) { r.ExemptUntil = policy.Forever })
	for _, list := range []policy.List{policy.DenyList, policy.ExemptList} {
		for _, rule := range p.Rules[list] {
			if rule.Kind != policy.SocketRule {
				continue
			}
			edit([]string{rule.Path}, func(r *loader.SocketRule) {
				if list == policy.DenyList {
					r.Denied = true
				} else {
					r.ExemptUntil = max(r.ExemptUntil, cmp.Or(rule.Until, policy.Forever))
				}
			})
		}
	}

	// No rule can name the empty path.
	otherwise := p.WithPause(0).Decide(policy.Target{Proto: policy.Unix}).Verdict
	rules := make(map[string]loader.SocketRule, 2*len(own))
	for name, rule := range own {
		if !slices.Contains(resolvers, name) {
			rule.Verdict = otherwise
		}
		for end := range len(name) {
			if folder := name[:end+1]; loader.IsSocketFolder(folder) {
				rule.Denied = rule.Denied || own[folder].Denied
				rule.ExemptUntil = max(rule.ExemptUntil, own[folder].ExemptUntil)
			}
		}
		rules[name] = rule
		if strings.HasPrefix(name, "/run/") { // policy folds the other spelling into this one
			rules["/var"+name] = rule
		}
	}
	return rules
}
