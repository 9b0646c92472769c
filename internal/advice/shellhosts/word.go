package shellhosts

import (
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// expansion stands for whatever only a running shell could know. It is a private-use
// character, which survives being parsed again as part of an inner script.
const expansion = "\uE000"

// word is an argument as its program would get it, or a part of one.
type word struct {
	text   string
	source string // the whole word as it was typed
	node   *syntax.Word
}

func newWord(node *syntax.Word, script string) word {
	var text strings.Builder
	unquote(&text, node.Parts, false)
	end := min(int(node.End().Offset()), len(script))
	return word{text.String(), script[min(int(node.Pos().Offset()), end):end], node}
}

// with returns the same word, standing for other text.
func (w word) with(text string) word {
	w.text = text
	return w
}

// shown is the word for a message.
func (w word) shown() string {
	return strings.ReplaceAll(fmt.Sprintf("%.200s", w.source), expansion, "${...}")
}

// unquote does the one step of expansion that needs no environment. The library's own would
// also look up home folders and evaluate arithmetic.
func unquote(text *strings.Builder, parts []syntax.WordPart, inQuotes bool) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			unescape(text, part.Value, inQuotes)
		case *syntax.SglQuoted:
			value := part.Value
			if part.Dollar {
				value, _, _ = expand.Format(&expand.Config{}, value, nil)
			}
			text.WriteString(value)
		case *syntax.DblQuoted:
			unquote(text, part.Parts, true)
		default:
			text.WriteString(expansion)
		}
	}
}

func unescape(text *strings.Builder, literal string, inQuotes bool) {
	for i := 0; i < len(literal); i++ {
		if literal[i] == '\\' && i+1 < len(literal) && (!inQuotes || strings.ContainsAny(literal[i+1:i+2], "$`\"\\")) {
			i++
		}
		text.WriteByte(literal[i])
	}
}
