package policy

import (
	"slices"
	"strings"
)

// This file judges what a model's provider is asked to fetch. No guard sees those requests, so they
// are allowed only where the agent could have sent any of them itself.

// MayFetch reports whether a provider may GET a URL for the agent.
func (p *Policy) MayFetch(url string) bool {
	target, err := parsePlainURL(url)
	return err == nil && p.allowsElsewhere(target)
}

// MayConnect reports whether a provider may send a URL's host whatever it likes.
func (p *Policy) MayConnect(url string) bool {
	target, err := parsePlainURL(url)
	target.Method, target.HasBody = "POST", true
	return err == nil && p.allowsElsewhere(target) && p.ServiceAt(target.Host) == "" && !p.HasSecret(target.Host, target.Port) &&
		!slices.ContainsFunc(p.entriesFor(target.Host), func(e entry) bool { return e.role == denies && e.rule.IsRequest() })
}

// MayUseDomain reports whether a provider may fetch from a domain, or with anyRequest send it
// anything. Providers take a domain to include all that is below it.
func (p *Policy) MayUseDomain(domain string, anyRequest bool) bool {
	text := "GET https://*." + domain
	if anyRequest {
		text = "https://*." + domain
	}
	rule, err := ParseRule(text)
	if err != nil || strings.Contains(rule.Pattern.Base, "*") {
		return false
	}
	wanted := Listed{&rule, AllowList}
	covers := func(e entry) bool { return e.role == allows && Listed{e.rule, AllowList}.Covers(wanted) }
	if !slices.ContainsFunc(p.current(p.entriesFor(rule.Pattern.Base)), covers) {
		return false
	}
	for i := range p.Rules[DenyList] {
		if wanted.Overlaps(Listed{&p.Rules[DenyList][i], DenyList}) {
			return false
		}
	}
	for host := range p.services {
		if anyRequest && rule.Pattern.Matches(host) {
			return false
		}
	}
	return !anyRequest || !slices.ContainsFunc(p.secrets, func(s Secret) bool {
		return slices.ContainsFunc(s.Hosts, func(host Rule) bool { return host.sharesHosts(&rule) })
	})
}

// allowsElsewhere leaves out what only this machine's own place in the network opens.
func (p *Policy) allowsElsewhere(t Target) bool {
	d := p.Decide(t)
	return d.Verdict == Allow && d.Reason == ReasonAllow && !d.Check.Proxy
}

// parsePlainURL reads an http or https URL on whose host all parsers agree.
func parsePlainURL(url string) (Target, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	authority := rest[:strings.IndexAny(rest+"/", "/?#")]
	unusual := func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-_.:[]", r) }
	if scheme != "https" && scheme != "http" || strings.ContainsFunc(lowerASCII(authority), unusual) {
		return Target{}, ErrPath
	}
	return ParseTarget("GET " + url)
}
