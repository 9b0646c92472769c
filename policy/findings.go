package policy

import (
	"fmt"
	"slices"
)

// FindingKind says what is wrong with a rule.
type FindingKind uint8

// The kinds of finding.
const (
	// GoesRound is a rule that opens a host in a way in which its request rules cannot be checked.
	GoesRound FindingKind = iota
	// OpenToAnyAccount is a preset's host that takes uploads, whoever's account they go to.
	OpenToAnyAccount
	// Shadowed is a rule that does less than it says, as a narrower one holds.
	Shadowed
)

// Finding is something about the merged policy that its author may not expect.
type Finding struct {
	Kind    FindingKind
	Source  Source
	Rule    *Rule
	Message string // with the fix
}

func (f Finding) String() string { return f.Source.String() + ": " + f.Message }

// Findings returns what check reports about requests and accounts.
func (p *Policy) Findings() []Finding {
	return slices.Concat(p.detours(), p.shadowed(), p.openPresetHosts())
}

// detours returns the rules that open a host with request rules to what is not read as requests.
func (p *Policy) detours() (findings []Finding) {
	var narrow, raw []Listed
	narrowed := map[Pattern]bool{}
	for _, listed := range p.namedRules() {
		if listed.IsRequest() && !narrowed[listed.Pattern] {
			narrow, narrowed[listed.Pattern] = append(narrow, listed), true
		} else if listed.List != DenyList && listed.opensBeyondTheWeb() {
			raw = append(raw, listed)
		}
	}
	goesRound := map[*Rule]*Rule{}
	pairHosts(raw, narrow, func(wide, narrow Listed) { goesRound[wide.Rule] = narrow.Rule })
	pairHosts(narrow, raw, func(narrow, wide Listed) { goesRound[wide.Rule] = narrow.Rule })
	for _, wide := range raw {
		if narrower := goesRound[wide.Rule]; narrower != nil {
			findings = append(findings, Finding{GoesRound, wide.Source, wide.Rule, fmt.Sprintf(
				"%q would go round %q (%s), which holds only on its own ports: remove it",
				wide.Rule, narrower, narrower.Source)})
		}
	}
	return findings
}

// opensBeyondTheWeb reports whether a rule names a transport, or a port that is not HTTP's or HTTPS's.
func (r *Rule) opensBeyondTheWeb() bool {
	return r.Scheme == TCP || r.Scheme == UDP ||
		r.Scheme == Other && r.HasPorts() && r.Ports != onePort(HTTPPort) && r.Ports != onePort(HTTPSPort)
}

// pairHosts calls pair for each of these, with each of those whose hosts hold some of its own.
func pairHosts(these, those []Listed, pair func(this, that Listed)) {
	if len(these) == 0 {
		return
	}
	x := RuleIndex{newIndex()}
	for _, that := range those {
		x.index.add(that.Rule, role(that.List))
	}
	x.index.finish()
	for _, this := range these {
		for that := range x.Around(this.Rule) {
			if this.sharesHosts(that.Rule) {
				pair(this, that)
			}
		}
	}
}

// namedRules returns the layers' and the presets' rules for names, if any of them is a request rule.
func (p *Policy) namedRules() (named []Listed) {
	if !p.hasRequestRules {
		return nil
	}
	for i, rules := range append(slices.Clone(p.Rules[:]), p.presets) {
		for j := range rules {
			if rules[j].Kind == NameRule {
				named = append(named, Listed{&rules[j], List(i % len(Lists))}) // the presets' are allow rules
			}
		}
	}
	return named
}

func (p *Policy) shadowed() (findings []Finding) {
	for i := range p.Rules[AllowList] {
		rule := &p.Rules[AllowList][i]
		if !p.Inspect.Value || rule.IsRequest() || rule.opensBeyondTheWeb() {
			continue
		}
		if narrow := p.firstFor(rule.Pattern.Base, Rule.IsNarrowPreset); narrow != nil {
			findings = append(findings, Finding{Shadowed, rule.Source, rule, fmt.Sprintf(
				"%q opens no more of %s than %s does: give a method or a path, or list the host in opaque", rule, rule.Pattern.Base, narrow.Source)})
		}
	}
	for i := range p.Opaque {
		rule := &p.Opaque[i]
		if name := rule.Pattern.Base; p.firstFor(name, Rule.IsRequest) != nil || p.HasSecret(name, HTTPSPort) {
			findings = append(findings, Finding{Shadowed, rule.Source, rule, fmt.Sprintf(
				"%s is inspected although it is opaque, as a request rule or a secret is for it: remove one of them", name)})
		}
	}
	return findings
}

func (p *Policy) firstFor(name string, wanted func(Rule) bool) *Rule {
	for e := range p.index.names.above(name) {
		if wanted(*e.rule) && e.rule.Pattern.Matches(name) {
			return e.rule
		}
	}
	return nil
}

func (p *Policy) openPresetHosts() (findings []Finding) {
	fix := "set inspect = true"
	if p.Inspect.Value {
		fix = "remove it from opaque"
	}
	told := map[string]bool{}
	for _, name := range p.Presets {
		preset, _ := FindPreset(name.Value) // New has checked the names
		for i, rule := range preset.Rules() {
			if host := rule.Pattern.Base; preset.Hosts[i].Uploads && !told[host] && p.OpenToAnyAccount(host) {
				told[host] = true
				findings = append(findings, Finding{OpenToAnyAccount, name.Source, &rule, fmt.Sprintf(
					"%s, in the preset %s, takes uploads to anyone's account: %s", host, preset.Name, fix)})
			}
		}
	}
	return findings
}

// OpenToAnyAccount reports whether the agent may POST to any path of a folded name, with anyone's
// credential.
func (p *Policy) OpenToAnyAccount(name string) bool {
	upload := Target{Proto: TLS, Host: name, Port: HTTPSPort, Method: "POST", Path: "/"}
	return p.allowsElsewhere(upload) && p.ServiceAt(name) == "" && !p.HasSecret(name, HTTPSPort)
}
