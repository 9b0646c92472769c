// Package printable keeps text from the agent or a user from acting on a terminal or a log.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// String escapes, as Go would, all that is not a visible character or a plain space:
// control codes, line breaks, direction marks and invalid UTF-8.
func String(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// Lines is String for a message that may run over several lines.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = String(line)
	}
	return strings.Join(lines, "\n")
}
