package policy

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// Scope says how far below its base a Pattern reaches.
type Scope uint8

// The scopes.
const (
	Exact      Scope = iota // the base alone
	Tree                    // the base and every subdomain
	Subdomains              // every subdomain, not the base
)

// Pattern matches host names. A "*" in Base stands for any characters within one label.
// The Tree with an empty Base matches every name.
type Pattern struct {
	Base  string
	Scope Scope
}

var scopeMarks = []struct {
	mark  string
	scope Scope
}{{"*.", Tree}, {"**.", Tree}, {".", Tree}, {"+.", Subdomains}}

// privateTopLevels are never delegated, so a wildcard over one reaches no stranger's host.
var privateTopLevels = []string{
	"test", "example", "invalid", "localhost", "local", "internal", "intranet", "lan", "corp", "home",
}

var addressPatternBytes = setOf(digits + ".*")

func parsePattern(text string) (Pattern, error) {
	if text == "*" || text == "**" {
		return Pattern{Scope: Tree}, nil
	}
	var pattern Pattern
	for _, form := range scopeMarks {
		if rest, found := strings.CutPrefix(text, form.mark); found {
			text, pattern.Scope = rest, form.scope
			break
		}
	}
	var err error
	if pattern.Base, err = foldName(text); err != nil {
		return pattern, err
	}
	if endsInNumber(pattern.Base) || addressPatternBytes.holdsAll(pattern.Base) && strings.Contains(pattern.Base, ".") {
		return pattern, errors.New("addresses take no wildcard: write a range, such as 192.0.2.0/24")
	}
	if strings.Contains(pattern.Base, "**") {
		return pattern, errors.New(`"**" can only start a name, as in **.example.com`)
	}
	return pattern, checkName(pattern.Base, patternBytes)
}

func (p Pattern) String() string { return p.mark() + p.Base }

// mark is what stands before the base to give the scope.
func (p Pattern) mark() string {
	switch {
	case p.Scope == Exact:
		return ""
	case p.Scope == Subdomains:
		return "+."
	case p.Base == "":
		return "*"
	default:
		return "*."
	}
}

// IsWildcard reports whether the pattern matches more than one name.
func (p Pattern) IsWildcard() bool { return p.Scope != Exact || strings.Contains(p.Base, "*") }

// Suffix is the run of whole labels that ends every name the pattern matches.
func (p Pattern) Suffix() string {
	if strings.IndexByte(p.Base, '*') < 0 { // much quicker than the search from the end
		return p.Base
	}
	_, suffix, _ := strings.Cut(p.Base[strings.LastIndexByte(p.Base, '*'):], ".")
	return suffix
}

// Matches reports whether the pattern matches a folded name.
func (p Pattern) Matches(name string) bool {
	if p.Scope == Exact && strings.IndexByte(p.Base, '*') < 0 {
		return name == p.Base
	}
	for base := p.Base; base != ""; {
		var want, got string
		base, want = cutLastLabel(base)
		name, got = cutLastLabel(name)
		if got == "" || want != got && (!strings.Contains(want, "*") || !matchesStars(want, got)) {
			return false
		}
	}
	return p.Scope == Tree || (name == "") == (p.Scope == Exact)
}

// OverPublicSuffix reports whether the pattern is a wildcard under which strangers can register names.
func (p Pattern) OverPublicSuffix() bool {
	suffix := p.Suffix()
	if !p.IsWildcard() || slices.Contains(privateTopLevels, suffix) || suffix == "home.arpa" {
		return false
	}
	// Asking for a child also catches entries such as "*.ck", where each child is a suffix.
	public, _ := publicsuffix.PublicSuffix("x--child." + suffix)
	return len(public) >= len(suffix)
}

func cutLastLabel(name string) (rest, label string) {
	dot := strings.LastIndexByte(name, '.')
	return name[:max(dot, 0)], name[dot+1:]
}
