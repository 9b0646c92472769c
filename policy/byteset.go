package policy

// byteSet is a set of bytes. It makes a test of a whole text one pass, which a long list needs.
type byteSet [256]bool

func setOf(members string) *byteSet {
	var set byteSet
	for _, c := range []byte(members) {
		set[c] = true
	}
	return &set
}

// span returns the length of the run of members that starts text.
func (s *byteSet) span(text string) int {
	for i := range len(text) {
		if !s[text[i]] {
			return i
		}
	}
	return len(text)
}

func (s *byteSet) holdsAll(text string) bool { return s.span(text) == len(text) }

const (
	digits          = "0123456789"
	labelCharacters = "abcdefghijklmnopqrstuvwxyz-_" + digits
	capitalLetters  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

var (
	digitBytes, hexBytes     = setOf(digits), setOf(digits + "abcdef")
	labelBytes, patternBytes = setOf(labelCharacters), setOf(labelCharacters + "*")
	foldedBytes              = setOf(labelCharacters + "*.")
)
