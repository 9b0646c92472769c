package policy

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// nameTable holds the entries for names by their Pattern.Suffix. Those of one suffix are linked
// within one slice, so a long list is a few allocations and not one a rule.
type nameTable struct {
	chains  map[string]chain
	links   []link
	exact   []string // the names that an entry opens without a wildcard, in order
	longest int      // the length of the longest suffix
}

// chain gives the places in links of one suffix's first and last entries.
type chain struct {
	first, last  int32
	opensExactly bool // one of them opens the suffix itself, without a wildcard
}

type link struct {
	entry
	next int32 // zero at the end of the chain
}

func newNameTable(size int) nameTable {
	return nameTable{chains: make(map[string]chain, size), links: make([]link, 0, size)}
}

func (t *nameTable) clone() nameTable {
	return nameTable{maps.Clone(t.chains), slices.Clone(t.links), slices.Clip(t.exact), t.longest}
}

func (t *nameTable) add(e entry) {
	suffix, place := e.rule.Pattern.Suffix(), int32(len(t.links)) //nolint:gosec // each file's rules are limited
	c, isKnown := t.chains[suffix]
	if isKnown {
		t.links[c.last].next = place
	} else {
		c.first = place
	}
	if !c.opensExactly && e.role != denies && !e.rule.Pattern.IsWildcard() {
		if c.opensExactly = true; e.role != proxies {
			t.exact = append(slices.Grow(t.exact, cap(t.links)-len(t.links)), suffix)
		}
	}
	c.last = place
	t.chains[suffix], t.links, t.longest = c, append(t.links, link{entry: e}), max(t.longest, len(suffix))
}

// at yields the entries of one suffix, in the order in which they were added.
func (t *nameTable) at(suffix string) iter.Seq[entry] {
	return func(yield func(entry) bool) { t.visit(suffix, yield) }
}

// above yields the entries of name, of each domain above it in turn, and of the empty suffix.
func (t *nameTable) above(name string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for suffix := name; t.visit(suffix, yield) && suffix != ""; {
			_, suffix, _ = strings.Cut(suffix, ".")
		}
	}
}

// visit calls yield for each entry of a suffix, and reports whether it always returned true.
func (t *nameTable) visit(suffix string, yield func(entry) bool) bool {
	c, more := t.chains[suffix]
	for i := c.first; more; more = i != 0 {
		if !yield(t.links[i].entry) {
			return false
		}
		i = t.links[i].next
	}
	return true
}
