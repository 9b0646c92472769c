package foreign

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// exporter writes lists for one tool.
type exporter struct {
	dialect dialect
	write   func(allow, deny []string) string
}

var exporters = map[string]exporter{
	"claude": {claudeDialect, writeClaude},
	"codex":  {codexDialect, writeCodex},
	"plain":  {dialect{tool: "a plain list", ours: true}, writePlain},
}

// Export writes a policy's lists in another format, such that reading them back never allows
// more. The List holds no rules, only what there is to say.
func Export(p *policy.Policy, format string) (text string, said *List, err error) {
	x, known := exporters[strings.ToLower(format)]
	if !known {
		return "", nil, fmt.Errorf("cannot export to %q: give --format claude, codex or plain", format)
	}
	said = &List{}
	allowed := allowedBy(p, said)
	deny, unwritten := x.denials(p.Rules[policy.DenyList], allowed, said)
	var allow []string
	conflicts := conflictsOf(allowed, append(unwritten, narrowedByPresets(p)...))
	for i := range allowed {
		rule := &allowed[i]
		if denial := conflicts[rule]; denial != nil {
			said.remark(rule.Source, Note, LeftOut, "%q: %s cannot hold its exception %q; name the hosts that you need", rule, x.dialect.tool, denial)
			continue
		}
		entries := x.spell(policy.Listed{Rule: rule, List: policy.AllowList})
		if allow = append(allow, entries...); entries == nil {
			said.remark(rule.Source, Note, LeftOut, "%q: %s cannot say this without allowing more", rule, x.dialect.tool)
		}
	}
	if !x.dialect.ours {
		said.advise("a name with no port opens every port in " + x.dialect.tool + "; a guard still holds it to 443 and 80")
	}
	if p.Mode.Value != policy.ModeLock || !p.Strict.Value || p.Proxy != nil || len(p.Listen) > 0 {
		said.advise("only the lists are exported, not mode, strict, proxy or listen")
	}
	if len(p.Secrets) > 0 {
		said.advise("secrets are not exported, so the result lets their hosts take anyone's credential")
	}
	return x.write(distinct(allow), distinct(deny)), said, said.Err()
}

// allowedBy returns the rules that open something, each of which opens no more as an allow rule.
func allowedBy(p *policy.Policy, said *List) []policy.Rule {
	var allowed, indirect, requests []policy.Rule
	for _, rule := range p.Rules[policy.AllowList] {
		if rule.IsRequest() {
			requests = append(requests, rule)
		}
		if rule.Scheme == policy.TCP {
			indirect = append(indirect, rule)
		} else {
			allowed = append(allowed, rule)
		}
	}
	for _, name := range p.Presets {
		preset, _ := policy.FindPreset(name.Value) // policy.New has checked the names
		rules := slices.DeleteFunc(preset.Rules(), func(rule policy.Rule) bool { return p.Narrows(rule.Pattern.Base) })
		if allowed = append(allowed, rules...); len(rules) < len(preset.Hosts) {
			said.remark(name.Source, Note, LeftOut,
				"the preset %s: no list can hold its narrow form; to export its hosts whole, pass --inspect=false", preset.Name)
		}
	}
	for _, rule := range p.Rules[policy.ExemptList] {
		if rule.Kind == policy.NameRule || policy.IsPrivate(rule.Prefix) {
			indirect = append(indirect, rule)
		} else {
			said.remark(rule.Source, Note, LeftOut, "%q: no allow list can hold this exemption", rule)
		}
		if rule.IsRequest() {
			requests = append(requests, rule)
		}
	}
	// An exemption or a tcp:// rule does not go round a request rule for its host, but a bare name would.
	conflicts := conflictsOf(indirect, requests)
	for i, rule := range indirect {
		if by := conflicts[&indirect[i]]; by != nil && !rule.IsRequest() {
			said.remark(rule.Source, Note, LeftOut, "%q: in a list of hosts it would go round %q", rule, by)
		} else {
			allowed = append(allowed, rule)
		}
	}
	return allowed
}

// narrowedByPresets returns the hosts that no rule for the whole host opens any further.
func narrowedByPresets(p *policy.Policy) (rules []policy.Rule) {
	for _, name := range p.Presets {
		preset, _ := policy.FindPreset(name.Value)
		rules = append(rules, slices.DeleteFunc(preset.NarrowRules(nil), func(rule policy.Rule) bool { return !p.Narrows(rule.Pattern.Base) })...)
	}
	return rules
}

// denials spells the deny list, and returns the rules that the format cannot hold.
func (x exporter) denials(rules, allowed []policy.Rule, said *List) (entries []string, unwritten []policy.Rule) {
	allowsNames := slices.ContainsFunc(allowed, func(r policy.Rule) bool { return r.Kind == policy.NameRule })
	for _, rule := range rules {
		spelled := x.spell(policy.Listed{Rule: &rule, List: policy.DenyList})
		if entries = append(entries, spelled...); spelled != nil {
			continue
		}
		unwritten = append(unwritten, rule)
		if rule.Kind == policy.AddressRule && !policy.IsPrivate(rule.Prefix) && rule.Validate(policy.AllowList) == nil &&
			(allowsNames || rule.Prefix.Addr().Is4() && slices.ContainsFunc(allowed, isIPv6)) {
			said.fail(rule.Source, "%q: %s cannot deny this, and an allowed host may lead there; remove the rule, or choose another format", rule, x.dialect.tool)
		} else {
			said.remark(rule.Source, Note, Surprise, "%s cannot deny %q, so nothing that overlaps it is allowed", x.dialect.tool, rule)
		}
	}
	return entries, unwritten
}

// isIPv6 reports whether a rule's addresses could embed IPv4 ones.
func isIPv6(rule policy.Rule) bool { return rule.Prefix.Addr().Is6() }

// spell returns a rule's entries, or nil if the format has none that are faithful. An allow
// entry is read back as an import would read it, and may not go beyond its rule.
func (x exporter) spell(rule policy.Listed) []string {
	port, canSayPort := x.spellPort(rule)
	switch {
	case x.dialect.ours && rule.List == policy.AllowList:
		return []string{rule.String()}
	case x.dialect.ours || rule.IsRequest() || !canSayPort || rule.Kind == policy.SocketRule || rule.Kind == policy.AddressRule && !rule.Prefix.IsSingleIP():
		return nil
	}
	entries := x.dialect.spellHost(*rule.Rule)
	for i := range entries {
		entries[i] += port
		back, err := x.dialect.parse(entries[i], rule.List)
		if err != nil || rule.List == policy.AllowList && !rule.Covers(policy.Listed{Rule: &back, List: policy.AllowList}) {
			return nil
		}
	}
	return entries
}

// spellPort returns ":PORT", or "" for every port that the rule can mean. A deny rule's entry
// covers all of its ports, over any protocol.
func (x exporter) spellPort(rule policy.Listed) (port string, ok bool) {
	ports := rule.Ports
	if !rule.HasPorts() {
		ports = schemePorts[rule.Scheme]
	}
	switch {
	case ports == policy.PortRange{} || ports == policy.AllPorts:
		return "", true
	case ports.First == ports.Last && x.dialect.ports == onePort:
		return ":" + ports.String(), true
	default:
		return "", false
	}
}

var schemePorts = map[policy.Proto]policy.PortRange{
	policy.TLS: {First: policy.HTTPSPort, Last: policy.HTTPSPort}, policy.HTTP: {First: policy.HTTPPort, Last: policy.HTTPPort},
}

func distinct(entries []string) []string {
	seen := make(map[string]bool, len(entries))
	kept := make([]string, 0, len(entries))
	for _, entry := range entries {
		if !seen[entry] {
			seen[entry], kept = true, append(kept, entry)
		}
	}
	return kept
}

func writePlain(allow, _ []string) string {
	return strings.Join(append(allow, ""), "\n")
}

func writeClaude(allow, deny []string) string {
	network := map[string][]string{"allowedDomains": allow, "deniedDomains": deny}
	settings := map[string]any{"sandbox": map[string]any{"enabled": true, "network": network}}
	text, _ := json.MarshalIndent(settings, "", "  ") //nolint:errchkjson // strings always encode
	return string(text) + "\n"
}

// writeCodex gives a host in both lists one key, as TOML demands: deny, which wins in egressd.
func writeCodex(allow, deny []string) string {
	var text strings.Builder
	text.WriteString("[features.network_proxy]\nenabled = true\n\n[features.network_proxy.domains]\n")
	for i, host := range distinct(slices.Concat(deny, allow)) {
		verdict := "allow"
		if i < len(deny) {
			verdict = "deny"
		}
		fmt.Fprintf(&text, "%q = %q\n", host, verdict) // a folded host is plain ASCII
	}
	return text.String()
}
