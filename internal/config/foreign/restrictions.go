package foreign

import (
	"errors"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// restrict adds the denials for entries, and returns the allow rules that then remain. Where an
// entry cannot be kept exactly, more is denied and the entry is named.
func (l *List) restrict(d dialect, entries []requestEntry, allowed []policy.Rule) []policy.Rule {
	isReadOnly := false
	for _, e := range entries {
		if e.Text == "*" && e.path == "" && e.byMethod {
			if !isReadOnly {
				allowed, isReadOnly = l.onlyFor("GET", allowed, e.Source.String()+" allows only reads"), true
			}
			l.remark(e.Source, Note, Narrowed, "%s: no rule denies writes to every host, so each allow rule is for GET alone; presets are not", e)
			continue
		}
		rules, unkept, err := e.deniedRules(d)
		if err != nil {
			l.leaveOut(d, policy.DenyList, e.Source, err)
			continue
		}
		if l.keep(Section{policy.DenyList, rules}); unkept != nil {
			l.remark(e.Source, Note, Narrowed, "%s is denied as %q: %s", e, rules[0], strings.Join(unkept, "; "))
		}
	}
	return allowed
}

// deniedHost returns a rule for all of the entry's hosts, and the parts that it could not keep.
func (e requestEntry) deniedHost(d dialect) (host policy.Rule, unkept []string, err error) {
	d.stars, unkept = starCrossesDots, slices.Clone(e.unkept)
	host, err = d.parse(e.Text, policy.DenyList)
	switch pattern := host.Pattern; {
	case errors.Is(err, errGlob) && pattern.Scope == policy.Exact && strings.LastIndexByte(pattern.Base, '*') == 0:
		host.Pattern.Scope = policy.Tree // what the "*" reaches across dots
	case errors.Is(err, errGlob) && pattern.Suffix() != "":
		host.Pattern = policy.Pattern{Base: pattern.Suffix(), Scope: policy.Subdomains}
		unkept = append(unkept, `its "*" crosses dots`)
	case err != nil:
		return host, nil, err
	}
	host.Source = e.Source
	return host, unkept, nil
}

func (e requestEntry) deniedRules(d dialect) (rules []policy.Rule, unkept []string, err error) {
	host, unkept, err := e.deniedHost(d)
	if err != nil {
		return nil, nil, err
	}
	paths, isExact := deniedPaths(e.path)
	if !isExact {
		unkept = append(unkept, "its glob crosses segments")
	}
	var methods policy.Methods
	if e.byMethod {
		methods = policy.WriteMethods
	} else if paths[0] == "" {
		return []policy.Rule{host}, unkept, nil
	}
	origin := host
	if !origin.HasPorts() {
		origin.Ports = policy.AllPorts
	}
	for _, path := range paths {
		rule, err := requestRule(origin, policy.TLS, methods, path) // a denial holds for plain HTTP too
		if err != nil {
			return []policy.Rule{host}, append(unkept, err.Error()), nil
		}
		rules = append(rules, rule)
	}
	return rules, unkept, nil
}

// deniedPaths returns paths that cover all that a restriction's glob does. There "/a" covers
// "/a.json" too, and a "*" crosses slashes.
func deniedPaths(glob string) (paths []string, isExact bool) {
	glob = trimGlob(glob)
	wild := strings.IndexAny(glob, `*?[%\;# `)
	switch {
	case glob == "":
		return []string{""}, true
	case wild < 0:
		return []string{glob, glob + ".*"}, true
	case strings.HasSuffix(glob[:wild], "/"):
		return []string{glob[:wild-1]}, false
	}
	return []string{glob[:wild] + "*"}, glob[wild:] == "*"
}
