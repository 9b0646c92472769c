package printable

import "strconv"

// Plural counts things: "1 event", "2 events".
func Plural(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatUint(n, 10) + " " + noun
}
