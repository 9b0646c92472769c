package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// dialect is what the spellings of a host mean to one tool. policy.ParseRule reads every entry;
// a dialect then changes its meaning, or refuses a spelling that the tool does not know.
type dialect struct {
	tool string
	bare policy.Scope // of "x.com"
	// marks gives the scope of each prefix that the tool knows, such as "*.".
	marks map[string]policy.Scope
	ports portUse
	// urls says that an entry can fix the scheme, and then names exactly its host.
	urls  bool
	stars starUse
	// ranges says that an allow entry can be a range of addresses.
	ranges bool
	// ours says that the syntax is egressd's, so an entry that does not parse is an Error.
	ours bool
}

// starUse is what a "*" inside a name matches.
type starUse uint8

const (
	starMatchesNothing starUse = iota
	starCrossesDots
	starWithinLabel // as egressd's does
)

type portUse uint8

const (
	noPorts      portUse = iota // an entry with a port matches nothing
	onePort                     // an entry may give one
	portOrHTTPS                 // and means 443 if it gives none
	ignoredPorts                // a port is dropped
)

var starIsSubdomains = map[string]policy.Scope{"*.": policy.Subdomains}

// translate reads one list as it is written. Its rules are not yet part of the policy.
func (l *List) translate(d dialect, list policy.List, entries []Entry) Section {
	section := Section{List: list, Rules: make([]policy.Rule, 0, len(entries))}
	for _, entry := range entries {
		rule, err := d.parse(entry.Text, list)
		rule.Source = entry.Source
		if err == nil {
			section.Rules = append(section.Rules, rule)
			l.explainPorts(d, list, rule, entry.Text)
			continue
		}
		if l.leaveOut(d, list, entry.Source, err); errors.Is(err, errGlob) { // a check still judges its hosts
			l.Sections = append(l.Sections, Section{List: list, Rules: []policy.Rule{rule}})
		}
	}
	l.Sections = append(l.Sections, section)
	return section
}

// leaveOut records an entry that cannot be kept. Without a deny entry, the policy would allow more.
func (l *List) leaveOut(d dialect, list policy.List, source policy.Source, err error) {
	level := Warning
	if errors.Is(err, errGlob) {
		level = Note // sound in its own tool
	} else if d.ours || errors.Is(err, policy.ErrFloor) || errors.Is(err, policy.ErrPublicSuffix) {
		level = Error
	}
	if list == policy.DenyList {
		l.remark(source, level, Fatal, "a deny entry cannot be kept: %v", err)
	} else {
		l.remark(source, level, LeftOut, "%v", err)
	}
}

func (l *List) explainPorts(d dialect, list policy.List, rule policy.Rule, text string) {
	if d.ports == ignoredPorts && strings.Contains(text, ":") {
		if typed, _ := policy.ParseRule(text); typed.HasPorts() {
			l.remark(rule.Source, Warning, Surprise, "%q: %s ignores the port, so this is read as %s; remove the port", text, d.tool, rule)
		}
	}
	switch {
	case d.ours || list != policy.AllowList || rule.HasPorts() || rule.Scheme != policy.Other:
	case rule.Kind == policy.NameRule:
		l.advise("a name with no port opens 443 and 80 here, and may have opened every port before; add others as host:22")
	default:
		l.advise("an address with no port opens every port and protocol here, UDP too; narrow it as tcp://address:port")
	}
}

var errGlob = errors.New(`this "*" crosses dots, and egressd's stays within one label; name the hosts, or the whole domain`)

// parse gives an entry's meaning as a rule. With errGlob, the rule is the nearest narrower one.
func (d dialect) parse(text string, list policy.List) (policy.Rule, error) {
	text = strings.TrimSpace(text)
	rule, err := policy.ParseRule(text)
	if err != nil && strings.ContainsAny(text, `\^|`) {
		return rule, fmt.Errorf("%#.80q: a regular expression cannot be kept; name the hosts, or write a wildcard", text)
	} else if err != nil {
		return rule, err
	}
	var unkept error
	if !d.ours {
		unkept = cmp.Or(d.readHost(&rule, text, list), d.readPorts(&rule))
	}
	if err := rule.Validate(list); err != nil {
		// Named as it was typed, which the folded rule may not resemble.
		if cause := errors.Unwrap(err); cause != nil {
			err = fmt.Errorf("%q: %w%s", text, cause, presetHint(rule.Pattern))
		}
		return rule, err
	}
	if unkept != nil {
		return rule, fmt.Errorf("%q: %w", text, unkept)
	}
	return rule, nil
}

// presetHint ends a message about a wildcard with the first preset that names hosts under it, if one does.
func presetHint(wildcard policy.Pattern) string {
	if !wildcard.IsWildcard() || !strings.Contains(wildcard.Suffix(), ".") {
		return ""
	}
	for _, preset := range policy.Presets() {
		var hosts []string
		for _, rule := range preset.Rules() {
			if wildcard.Matches(rule.Pattern.Base) && !slices.Contains(hosts, rule.Pattern.Base) {
				hosts = append(hosts, rule.Pattern.Base)
			}
		}
		if hosts != nil {
			return fmt.Sprintf(" (the preset %s has %s)", preset.Name, strings.Join(hosts, ", "))
		}
	}
	return ""
}

func (d dialect) readHost(rule *policy.Rule, text string, list policy.List) error {
	isWebURL := rule.Scheme == policy.TLS || rule.Scheme == policy.HTTP
	switch {
	case rule.Kind == policy.SocketRule || rule.Scheme != policy.Other && (!d.urls || !isWebURL):
		return fmt.Errorf("%s takes a host here, so this matches nothing; write the host alone", d.tool)
	case strings.Contains(rule.URLPath, "*") || rule.Methods != "":
		return fmt.Errorf(`%s takes a plain URL here, with no method and no "*" in its path; write it so`, d.tool)
	case rule.Kind == policy.AddressRule && !rule.Prefix.IsSingleIP() && list == policy.AllowList && !d.ranges:
		return fmt.Errorf("%s takes no address range here, so this matches nothing; name the hosts", d.tool)
	case rule.Kind == policy.AddressRule || rule.Pattern.Base == "":
		return nil
	case strings.Contains(rule.Pattern.Base, "*") && d.stars == starCrossesDots:
		return errGlob
	case strings.Contains(rule.Pattern.Base, "*") && d.stars == starMatchesNothing:
		return fmt.Errorf(`%s knows no "*" inside a name, so this matches nothing; name the hosts`, d.tool)
	case rule.Pattern.Scope == policy.Exact:
		if rule.Scheme == policy.Other {
			rule.Pattern.Scope = d.bare
		}
		return nil
	}
	if _, host, isURL := strings.Cut(text, "://"); isURL {
		text = host
	}
	mark := text[:strings.IndexByte(text, '.')+1]
	scope, known := d.marks[mark]
	if !known {
		return fmt.Errorf("%s does not know the prefix %q, so this matches nothing; write %s",
			d.tool, mark, strings.Join(d.spellHost(*rule), " and "))
	}
	rule.Pattern.Scope = scope
	return nil
}

func (d dialect) readPorts(rule *policy.Rule) error {
	switch {
	case d.ports == ignoredPorts:
		rule.Ports = policy.PortRange{}
	case !rule.HasPorts() && d.ports == portOrHTTPS:
		rule.Ports = policy.PortRange{First: policy.HTTPSPort, Last: policy.HTTPSPort}
	case rule.HasPorts() && d.ports == noPorts:
		return fmt.Errorf("%s takes no port, so this matches nothing; write the host alone", d.tool)
	case rule.Ports.First != rule.Ports.Last:
		return fmt.Errorf("%s takes one port, so this matches nothing; write an entry for each", d.tool)
	}
	return nil
}

// spellHost returns the entries that come closest to a rule's hosts.
func (d dialect) spellHost(rule policy.Rule) []string {
	if rule.Kind == policy.AddressRule {
		if rule.Prefix.Addr().Is6() {
			return []string{"[" + rule.Prefix.Addr().String() + "]"}
		}
		return []string{rule.Prefix.Addr().String()}
	}
	pattern := rule.Pattern
	if pattern.Scope == d.bare || pattern.Scope == policy.Exact || pattern.Base == "" {
		return []string{cmp.Or(pattern.Base, "*")}
	}
	var nearest []string
	for mark, scope := range d.marks {
		if scope == pattern.Scope {
			return []string{mark + pattern.Base}
		}
		nearest = []string{pattern.Base, mark + pattern.Base}
	}
	if pattern.Scope == policy.Subdomains {
		return nearest[1:]
	}
	return nearest
}
