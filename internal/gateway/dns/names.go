package dns

import (
	"hash/maphash"
	"slices"
	"strings"

	miekg "github.com/miekg/dns"
)

// isHostByte includes the underscore, which service names and some hosts have.
func isHostByte(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'
}

// isHostName reports whether a name in the form of Query.Name may go upstream.
func isHostName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return false
		}
		for i := range len(label) {
			if !isHostByte(label[i]) {
				return false
			}
		}
	}
	return len(name) <= maxName-2 // less the first length byte and the root
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// fold puts a name from a file or a record in lower case, with no trailing dot.
func fold(name string) string {
	return strings.TrimSuffix(miekg.CanonicalName(name), ".")
}

// nameSet holds names as sorted hashes, since a policy may have 200,000. It
// only sets priorities, so a collision is harmless.
type nameSet struct {
	seed   maphash.Seed
	hashes []uint64
}

func newNameSet(names []string) *nameSet {
	s := &nameSet{seed: maphash.MakeSeed(), hashes: make([]uint64, len(names))}
	for i, name := range names {
		s.hashes[i] = maphash.String(s.seed, name)
	}
	slices.Sort(s.hashes)
	return s
}

func (s *nameSet) has(name string) bool {
	_, found := slices.BinarySearch(s.hashes, maphash.String(s.seed, name))
	return found
}
