package foreign

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// requestEntry is another tool's rule on the requests to one host. sandbox-runtime and Claude
// Code give such rules the same meaning, and spell them differently.
type requestEntry struct {
	Entry        // the host
	path  string // a glob; "" for every path
	// byMethod says that a grant is only for reads, or a restriction only for writes.
	byMethod bool
	// unkept names the parts that a guard cannot judge, such as a condition.
	unkept []string
}

const (
	unkeptCondition = "a guard cannot judge its condition"
	unkeptException = "a guard's denials have no exceptions"
	unkeptQuestion  = "it needs approval in its own tool"
)

func (e requestEntry) String() string { return fmt.Sprintf("%.200q", e.Text+e.path) }

func (e requestEntry) isForWholeHost() bool { return e.path == "" && !e.byMethod && e.unkept == nil }

// needsReading reports whether the host alone does not settle the entry.
// Whether the tool asks about it makes no difference.
func (e requestEntry) needsReading() bool {
	return e.path != "" || e.byMethod || slices.ContainsFunc(e.unkept, func(part string) bool { return part != unkeptQuestion })
}

// grant is what one allow entry on requests opens.
type grant struct {
	host  policy.Rule
	rules []policy.Rule // empty if the entry cannot be kept
	// narrows says that the tool refuses the host's other requests, whatever its list of hosts says.
	narrows bool
}

func (l *List) grants(d dialect, entries []requestEntry) (grants []grant) {
	for _, e := range entries {
		hosts := l.translate(d, policy.AllowList, []Entry{e.Entry}).Rules
		if len(hosts) == 0 {
			continue
		}
		g := grant{host: hosts[0], rules: hosts, narrows: !e.isForWholeHost()}
		if g.narrows {
			var err error
			if g.rules, err = e.grantedRules(g.host); err != nil {
				l.remark(e.Source, Note, LeftOut, "%s: %v", e, err)
			}
			l.Sections[len(l.Sections)-1].Rules = g.rules
		}
		grants = append(grants, g)
	}
	return grants
}

var errExactGlob = errors.New(`this glob cannot be kept: here "*" stays within a segment, and a path covers all that is below it`)

func (e requestEntry) grantedRules(host policy.Rule) ([]policy.Rule, error) {
	if e.unkept != nil {
		return nil, errors.New(e.unkept[0])
	}
	path := trimGlob(e.path)
	decoded, _ := url.PathUnescape(path)
	// A glob that does not end in "/" or "/**" matches nothing below itself.
	if strings.ContainsAny(decoded, "?[]") || strings.Contains(decoded, "**") || strings.Contains(decoded, "*") && path == e.path {
		return nil, errExactGlob
	}
	if e.byMethod {
		return requestsTo(host, "GET", path)
	}
	return requestsTo(host, "", path)
}

func trimGlob(path string) string { return strings.TrimSuffix(strings.TrimSuffix(path, "/**"), "/") }

// requestsTo returns the allow rules for some of a host's requests, over HTTPS and plain HTTP.
func requestsTo(host policy.Rule, methods policy.Methods, path string) (rules []policy.Rule, err error) {
	for _, scheme := range []policy.Proto{policy.TLS, policy.HTTP} {
		origin := host
		if host.Ports == schemePorts[scheme] {
			origin.Ports = policy.PortRange{}
		} else if host.Ports == schemePorts[policy.TLS] || host.Ports == schemePorts[policy.HTTP] {
			continue
		}
		rule, err := requestRule(origin, scheme, methods, path)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

var errNoName = errors.New("a guard reads requests only to a named host, not to an address, localhost or *")

func requestRule(host policy.Rule, scheme policy.Proto, methods policy.Methods, path string) (policy.Rule, error) {
	if path != "" && path[0] != '/' {
		return host, errors.New(`a path starts with "/"`)
	}
	host.Scheme = scheme
	rule, err := policy.ParseRule(string(methods) + " " + host.String() + path)
	if rule.Source = host.Source; errors.Is(err, policy.ErrPath) || err == nil && !rule.IsRequest() && (methods != "" || path != "") {
		return rule, errNoName
	}
	return rule, errors.Unwrap(err)
}

// withGrants joins grants to a list of allowed hosts, less the hosts that a grant narrows.
func (l *List) withGrants(allowed []policy.Rule, grants []grant) (rules []policy.Rule) {
	var narrowed []policy.Rule
	for _, g := range grants {
		if g.narrows {
			narrowed = append(narrowed, g.host)
		}
	}
	conflicts := conflictsOf(allowed, narrowed)
	for i, rule := range allowed {
		switch by := conflicts[&allowed[i]]; {
		case by == nil:
			rules = append(rules, rule)
		case policy.Listed{Rule: by, List: policy.DenyList}.Covers(policy.Listed{Rule: &rule}):
			l.remark(rule.Source, Note, Surprise, "%s does not apply: the rule at %s allows only some requests there", rule, by.Source)
		default:
			l.remark(rule.Source, Note, LeftOut, "%q: it would allow every request to %s, which %s narrows; name the other hosts", rule, by, by.Source)
		}
	}
	for _, g := range grants {
		rules = append(rules, g.rules...)
	}
	return rules
}

// onlyFor narrows allow rules to some methods. why says what asks for that.
func (l *List) onlyFor(methods policy.Methods, allowed []policy.Rule, why string) (rules []policy.Rule) {
	for _, rule := range allowed {
		if rule.IsRequest() {
			rule.Methods = methods
			rules = append(rules, rule)
		} else if narrow, err := requestsTo(rule, methods, ""); err == nil {
			rules = append(rules, narrow...)
		} else {
			l.remark(rule.Source, Note, LeftOut, "%q: %s, and %v", rule, why, err)
		}
	}
	return rules
}
