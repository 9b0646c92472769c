package firstpolicy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// source is a URL that a tool is set to use.
type source struct {
	url    string
	origin string // the command or setting that gave it
	// uploads says why the host can be sent data, if it can. That follows from the host's job,
	// whatever its name.
	uploads string
}

type draft struct {
	config.Document
	warnings []string
	position map[string]int // of each rule, in its list
	// registries holds the narrow rules for each npm registry, by the rule for its whole host.
	registries map[string][]string
}

func (d *draft) warn(text string) {
	if !slices.Contains(d.warnings, text) {
		d.warnings = append(d.warnings, text)
	}
}

func (d *draft) addPreset(name, why string) {
	d.Presets = append(d.Presets, config.Entry[string]{Value: name, Comment: why})
}

func (d *draft) addSource(s source) {
	scheme, authority, certain := splitURL(s.url, "https")
	if slices.Contains([]string{"file", "cdrom", "copy"}, scheme) || authority == "" {
		return
	}
	list, rule, found := ruleFor(scheme + "://" + authority)
	if !found || !certain {
		d.warn(s.origin + " gives a URL that no rule can allow: check that setting")
		return
	}
	i, known := d.position[rule.String()]
	if !known {
		if d.position == nil {
			d.position = map[string]int{}
		}
		i = len(d.Rules[list])
		d.position[rule.String()] = i
		d.Add(list, rule, "")
	}
	if list == policy.AllowList && s.uploads == registryUploads && d.addRegistry(rule, scheme+"://"+authority, s.url) {
		s.uploads = "downloads only"
	}
	comment := &d.Rules[list][i].Comment
	for _, remark := range []string{s.origin, s.uploads} {
		if !strings.Contains(*comment, remark) {
			*comment = strings.TrimPrefix(*comment+"; "+remark, "; ")
		}
	}
}

// addRegistry notes the rules that let npm install but not publish, and reports whether the host can have such rules.
func (d *draft) addRegistry(whole policy.Rule, originText, url string) bool {
	origin, err := policy.ParseRule(originText)
	if err != nil {
		return false
	}
	// The path may hold a token, so only its depth is kept.
	_, rest, _ := strings.Cut(url, "://")
	texts := policy.RegistryRules(origin, strings.Repeat("/*", strings.Count(strings.TrimRight(rest, "/"), "/")), true)
	for _, text := range texts {
		if _, err := policy.ParseRule(text); err != nil {
			return false
		}
	}
	if d.registries == nil {
		d.registries = map[string][]string{}
	}
	d.registries[whole.String()] = append(d.registries[whole.String()], texts...)
	return true
}

// narrowRegistries comes last, since other tools may name a registry's host too.
func (d *draft) narrowRegistries() {
	entries := d.Rules[policy.AllowList]
	d.Rules[policy.AllowList] = nil
	for _, entry := range entries {
		texts := d.registries[entry.Value.String()]
		if texts == nil {
			d.Add(policy.AllowList, entry.Value, entry.Comment)
		}
		for _, text := range texts {
			rule, _ := policy.ParseRule(text) // addRegistry has read it
			if rule.Methods == "GET" {
				d.Add(policy.AllowList, rule, entry.Comment)
			} else {
				d.Add(policy.AllowList, rule, "the audit that an install sends")
			}
		}
	}
}

// splitURL drops the credentials and the path, which may hold a token too. It is not certain
// where what looks like the host may be the start of a password with a slash in it.
func splitURL(text, defaultScheme string) (scheme, authority string, certain bool) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(text), "://")
	if !found {
		scheme, rest = defaultScheme, scheme
	}
	end := strings.IndexAny(rest+"/", "/?#")
	authority = rest[strings.LastIndexByte(rest[:end], '@')+1 : end]
	certain = !strings.Contains(rest[end:], "@") || strings.Contains(authority, ".")
	return strings.ToLower(scheme), authority, certain
}

// ruleFor returns the rule that a refusal of the URL would call for.
func ruleFor(url string) (policy.List, policy.Rule, bool) {
	target, err := policy.ParseTarget(url)
	refusal := event.Event{Proto: target.Proto, Host: target.Host, Addr: target.Addr, Port: target.Port}
	isLocal := strings.HasSuffix("."+target.Host, ".localhost")
	if isLocal || policy.IsPrivate(netip.PrefixFrom(target.Addr, target.Addr.BitLen())) {
		refusal.Reason = policy.ReasonPrivate
	}
	list, rule, found := advice.Fix(refusal)
	return list, rule, found && err == nil
}
