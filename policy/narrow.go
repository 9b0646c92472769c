package policy

import (
	"maps"
	"slices"
	"strings"
)

// Service is a vendor whose hosts share accounts and credentials.
type Service string

// The services that the narrow presets know.
const (
	Anthropic Service = "Anthropic"
	OpenAI    Service = "OpenAI"
	Google    Service = "Google"
	GitHub    Service = "GitHub"
)

// Variables returns the variables that the service's narrow presets make secrets of.
func (s Service) Variables() (names []string) {
	for _, form := range narrowForms {
		if form.service == s {
			names = append(names, form.variables...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// presetForm says how the path of a narrow preset's rule differs from that of a user's.
type presetForm uint8

const (
	narrowPreset presetForm = 1 << iota
	exactPath               // nothing below the path
	anyCase
)

// presetRules returns a preset's rules in the form that this policy gives it, and notes its secrets.
// An opaque host keeps its wide form.
func (p *Policy) presetRules(preset Preset) (rules []Rule) {
	if !p.Inspect.Value {
		return preset.Rules()
	}
	if preset.Name == "dev" {
		for _, each := range toolPresets {
			rules = append(rules, p.presetRules(each)...)
		}
		return rules
	}
	isOpaque := func(rule Rule) bool { return p.IsOpaque(rule.Pattern.Base, HTTPSPort) }
	p.addService(preset)
	wide := slices.DeleteFunc(preset.Rules(), func(rule Rule) bool { return !isOpaque(rule) })
	return append(wide, slices.DeleteFunc(preset.NarrowRules(p.Repos), isOpaque)...)
}

// NarrowForm spells the rules that the preset has under inspect = true. Unlike in a user's rule, a
// path there covers what is below it only if it ends with "/".
func (p Preset) NarrowForm(repos ...Repo) (texts []string) {
	if p.Name == "dev" {
		for _, each := range toolPresets {
			texts = append(texts, each.NarrowForm(repos...)...)
		}
		return texts
	}
	form := narrowForms[p.Name]
	for _, wide := range p.Rules() {
		if wide.HasPorts() {
			continue // ssh would go round the rest
		}
		texts = append(texts, "GET https://"+wide.Pattern.Base+"/")
		if form.service == "" { // apt, and old settings of other tools, fetch over plain HTTP
			texts = append(texts, "GET http://"+wide.Pattern.Base+"/")
		}
	}
	texts = append(texts, form.writes...)
	for _, repo := range repos {
		for _, text := range form.repoWrites {
			texts = append(texts, strings.Replace(text, "REPO", string(repo), 1))
		}
	}
	return texts
}

// NarrowRules returns the allow rules that the preset has under inspect = true.
func (p Preset) NarrowRules(repos []Setting[Repo]) (rules []Rule) {
	var names []Repo
	for _, repo := range repos {
		names = append(names, repo.Value)
	}
	for _, text := range p.NarrowForm(names...) {
		rule := p.rule(text)
		rule.preset = narrowPreset
		if !strings.HasSuffix(text, "/") {
			rule.preset |= exactPath
		}
		if strings.HasSuffix("."+rule.Pattern.Base, ".github.com") {
			rule.preset |= anyCase
		}
		rules = append(rules, rule)
	}
	return rules
}

func (p *Policy) addService(preset Preset) {
	form := narrowForms[preset.Name]
	var hosts []Rule
	for _, host := range form.signedIn {
		if !p.IsOpaque(host, HTTPSPort) {
			p.services[host] = form.service
			hosts = append(hosts, preset.rule(host))
		}
	}
	// An opaque host could only be sent the placeholder, so the agent then needs the key itself.
	if len(hosts) < len(form.signedIn) {
		return
	}
	for _, name := range form.variables {
		i := slices.IndexFunc(p.secrets, func(known Secret) bool { return known.Name == name })
		if i < 0 {
			p.secrets = append(p.secrets, Secret{Name: name, Hosts: hosts, Optional: true, Source: hosts[0].Source})
		} else if p.secrets[i].Optional {
			p.secrets[i].Hosts = slices.Concat(p.secrets[i].Hosts, hosts)
		}
	}
}

// ServiceAt returns the service whose narrow preset holds a folded name to the user's own account,
// or "".
func (p *Policy) ServiceAt(name string) Service { return p.services[name] }

// Services returns those that ServiceAt gives for some name, sorted.
func (p *Policy) Services() []Service { return slices.Compact(slices.Sorted(maps.Values(p.services))) }

// Narrows reports whether a preset's narrow form is in force for a folded name.
func (p *Policy) Narrows(name string) bool { return p.firstFor(name, Rule.IsNarrowPreset) != nil }

// IsNarrowPreset reports whether the rule is part of a preset's narrow form.
func (r Rule) IsNarrowPreset() bool { return r.preset != 0 }

// holdsPath reports whether the rule opens a request's decoded segments. folded has them in lower case.
func (r *Rule) holdsPath(segments, folded []string) bool {
	if r.preset&exactPath != 0 && len(segments) != strings.Count(r.URLPath, "/") {
		return false
	}
	if r.preset&anyCase != 0 {
		segments = folded
	}
	return pathHolds(r.URLPath, segments)
}

// RegistryRules returns the rules that open a package registry for downloads only. origin is its
// rule with a scheme, and path where it is served, if not at the root. An npm registry also gets
// the POSTs with which an install audits its packages.
func RegistryRules(origin Rule, path string, npm bool) []string {
	base := strings.TrimSuffix(origin.String()+path, "/")
	rules := []string{"GET " + origin.String() + "/"}
	if npm {
		rules = append(rules, "POST "+base+"/-/npm/v1/security")
	}
	return rules
}
