package policy

import (
	"iter"
	"net/netip"
	"slices"
	"sort"
)

// rangeTable holds the entries for one family of addresses. Once sorted, each range comes before
// those that it holds, which is also the order in which the kernel's table is built.
type rangeTable []rangeEntry

type rangeEntry struct {
	entry
	prefix netip.Prefix
	added  int32 // how many entries were added before it
	wider  int32 // the place of the last entry of the next wider range, or -1
}

func (t *rangeTable) add(prefix netip.Prefix, e entry) {
	*t = append(*t, rangeEntry{entry: e, prefix: prefix, added: int32(len(*t))}) //nolint:gosec // each file's rules are limited
}

func compareRanges(a, b netip.Prefix) int {
	if order := a.Addr().Compare(b.Addr()); order != 0 {
		return order
	}
	return a.Bits() - b.Bits()
}

// sort puts the entries of one range in reverse, since a search reads the table backwards.
func (t rangeTable) sort() {
	slices.SortFunc(t, func(a, b rangeEntry) int {
		if order := compareRanges(a.prefix, b.prefix); order != 0 {
			return order
		}
		return int(b.added - a.added)
	})
	for i := range t {
		wider := int32(i - 1) //nolint:gosec // as in add
		for wider >= 0 && (t[wider].prefix == t[i].prefix || !encloses(t[wider].prefix, t[i].prefix)) {
			wider = t[wider].wider
		}
		t[i].wider = wider
	}
}

// around yields the entries whose ranges hold all of prefix: the narrowest range first, and the
// entries of one range in the order in which they were added. Two ranges are nested or apart, so
// each of those is the last range that does not sort after prefix, or is wider than that one.
func (t rangeTable) around(prefix netip.Prefix) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for last := t.lastUpTo(prefix); last >= 0; last = int(t[last].wider) {
			for i := last; i >= 0 && t[i].prefix == t[last].prefix && encloses(t[i].prefix, prefix); i-- {
				if !yield(t[i].entry) {
					return
				}
			}
		}
	}
}

func (t rangeTable) lastUpTo(prefix netip.Prefix) int {
	return sort.Search(len(t), func(i int) bool { return compareRanges(t[i].prefix, prefix) > 0 }) - 1
}

// each yields every range in order, with its entries. The next range overwrites those.
func (t rangeTable) each() iter.Seq2[netip.Prefix, []entry] {
	return func(yield func(netip.Prefix, []entry) bool) {
		var entries []entry
		for i := range t {
			if entries = append(entries, t[i].entry); i+1 < len(t) && t[i+1].prefix == t[i].prefix {
				continue
			}
			if !yield(t[i].prefix, entries) {
				return
			}
			entries = entries[:0]
		}
	}
}
