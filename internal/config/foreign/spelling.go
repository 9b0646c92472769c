package foreign

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
)

// layout gives the keys that matter to the network, by the dotted path of their table, in which
// "*" is any name. A network section lists all of its keys, and any other is reported. Elsewhere
// tools gain keys all the time, so one that resembles none of these passes.
type layout map[string][]string

// listLikeKey matches what people guess that a list of hosts is called.
var listLikeKey = regexp.MustCompile(`(?i)^((allow|den|block)\w*(hosts|domains|urls|endpoints)|(allow|deny|white|black|block)_?list|allow|deny|hosts|domains)$`)

var (
	networkSection = regexp.MustCompile(`(network|network_proxy|egress)$`)
	denyLikeKey    = regexp.MustCompile(`(?i)^(den|block|black)`)
)

const unknownNetworkKey = "is no key that egressd knows, so whatever it allows or denies is not read; correct it, or carry it over by hand"

// review remarks on the keys of table, and of the tables below it, that the tool would ignore.
func (y layout) review(f *File, table *document.Node, path string, l *List) {
	first := map[string]*document.Node{}
	for _, member := range table.Members() {
		key := member.Key
		if slices.Contains(y[path], "*") && !slices.Contains(y[path], key) {
			key = "*"
		} else if !slices.Contains(y[path], key) {
			if hint := y.hint(f, path, member); hint != "" {
				l.remark(f.at(member), Warning, Surprise, "%.80q does nothing here; %s", member.Key, hint)
			} else if networkSection.MatchString(path) {
				l.remark(f.at(member), Warning, Surprise, "%.80q %s", member.Key, unknownNetworkKey)
			}
			continue
		}
		if earlier := first[member.Key]; earlier != nil {
			l.remark(f.at(earlier), Warning, Surprise, "%.80q is set again on line %d, which replaces this; join the two", member.Key, member.Line)
		}
		first[member.Key] = member
		if below := joinPath(path, key); y[below] != nil && l.expectTable(f, member) {
			y.review(f, member, below, l)
		}
	}
}

// expectTable lets a switch stand for a table, as Codex's features do.
func (l *List) expectTable(f *File, node *document.Node) bool {
	return !node.Is(document.Bool) && l.expect(f, node, document.Table)
}

func (y layout) hint(f *File, path string, member *document.Node) string {
	if meant := closest(member.Key, y[path]); meant != "" {
		return "did you mean " + meant + "?"
	}
	for _, other := range slices.Sorted(maps.Keys(y)) {
		if slices.Contains(y[other], member.Key) && !slices.Contains(commonWords, member.Key) {
			return "move it to " + cmp.Or(strings.ReplaceAll(other, "*", "NAME"), "the top level")
		}
	}
	if !listLikeKey.MatchString(member.Key) || len(member.Children) == 0 {
		return ""
	} else if !denyLikeKey.MatchString(member.Key) {
		return "hosts go in " + f.Format.listPlace()
	}
	for _, table := range slices.Backward(slices.Sorted(maps.Keys(y))) {
		if i := slices.IndexFunc(y[table], denyLikeKey.MatchString); i >= 0 {
			return "denials go in " + joinPath(strings.ReplaceAll(table, "*", "NAME"), y[table][i])
		}
	}
	return "this tool takes no denials"
}

// commonWords are keys that say too little to be called misplaced.
var commonWords = []string{"allow", "deny", "ask", "enabled", "mode", "default", "credentials", "*"}

func joinPath(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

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
