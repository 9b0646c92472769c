package formats

import "strings"

// closest returns the known key that a slip of the hand could have turned into key, or "".
func closest(key string, known []string) string {
	best, fewest := "", min(len(key)/4, 2)+1
	for _, candidate := range known {
		if edits := distance(squash(key), squash(candidate)); edits < fewest {
			best, fewest = candidate, edits
		}
	}
	return best
}

var wordSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// squash makes one word of snake_case, kebab-case and camelCase.
func squash(key string) string { return strings.ToLower(wordSeparators.Replace(key)) }

// distance counts the insertions, deletions, changes and swaps that turn a into b, or gives a
// lower bound above two.
func distance(a, b string) int {
	if gap := max(len(a)-len(b), len(b)-len(a)); gap > 2 {
		return gap
	}
	var older, old []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = old[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(older[j-2], old[j], row[j-1])
			default:
				row[j] = 1 + min(old[j-1], old[j], row[j-1])
			}
		}
		older, old = old, row
	}
	return old[len(b)]
}
