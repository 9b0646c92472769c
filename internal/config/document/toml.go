package document

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

// ParseTOML reads a TOML document. The root's End is where a line with another top-level key can
// go, ahead of any [table]. Its error is a *SyntaxError.
func ParseTOML(text string) (*Node, error) {
	b := tomlBuilder{lines: lineCounter{text: text}, members: map[memberKey]*Node{}, headed: map[*Node]bool{}}
	var parser unstable.Parser
	parser.Reset([]byte(text))
	root := &Node{Kind: Table, Line: 1}
	for table := root; b.err == nil && parser.NextExpression(); {
		if expression := parser.Expression(); expression.Kind != unstable.KeyValue {
			table = b.open(root, expression)
		} else if b.assign(table, expression); table == root {
			root.End = nextLineStart(text, int(expression.Raw.Offset+expression.Raw.Length))
		}
	}
	if len(b.headed) == 0 {
		root.End = len(text)
	}
	if fault, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		offset, message := int(parser.Range(fault.Highlight).Offset), fault.Message
		if char, size := utf8.DecodeRuneInString(text[offset:]); size > 1 { // the parser would name its first byte
			message = fmt.Sprintf("unexpected character %#U; type plain spaces and straight quotes", char)
		} else if unicode.IsLetter(char) || char == '*' {
			message += "; text goes in double quotes"
		}
		return nil, &SyntaxError{b.lines.lineOf(offset), "not valid TOML: " + message}
	}
	if err := errors.Join(parser.Error(), b.err); err != nil {
		return nil, err
	}
	return root, nil
}

func nextLineStart(text string, offset int) int {
	_, rest, _ := strings.Cut(text[offset:], "\n")
	return len(text) - len(rest)
}

// maxKeys bounds the memory that a hostile file can take.
const maxKeys = 500_000

type memberKey struct {
	table *Node
	key   string
}

// tomlBuilder joins the parser's expressions into a tree, which the library does only by
// dropping their positions.
type tomlBuilder struct {
	lines   lineCounter
	members map[memberKey]*Node
	headed  map[*Node]bool // tables that a [header] has opened
	err     error
}

var tomlKinds = [...]Kind{
	unstable.String: String, unstable.Bool: Bool, unstable.Integer: Number, unstable.Float: Number,
	unstable.LocalDate: Other, unstable.LocalTime: Other, unstable.LocalDateTime: Other, unstable.DateTime: Other,
	unstable.Array: Array, unstable.InlineTable: Table,
}

// descend follows a dotted key, making tables on the way.
func (b *tomlBuilder) descend(node *Node, keys unstable.Iterator) (last *Node, line int, isNew bool) {
	for b.err == nil && keys.Next() {
		if line = b.lines.lineOf(int(keys.Node().Raw.Offset)); len(b.members) == maxKeys {
			b.err = &SyntaxError{line, "the file has more than 500,000 keys, which is the limit"}
		}
		if items := node.Items(); b.headed[node] && len(items) > 0 {
			node = items[len(items)-1]
		}
		if node.Kind != Table {
			b.setTwice(node, line)
		}
		key := memberKey{node, string(keys.Node().Data)}
		if isNew = b.members[key] == nil; isNew {
			b.members[key] = &Node{Kind: Table, Key: key.key, Line: line}
			node.Children = append(node.Children, b.members[key])
		}
		node = b.members[key]
	}
	return node, line, isNew
}

func (b *tomlBuilder) setTwice(node *Node, line int) {
	if b.err == nil {
		b.err = &SyntaxError{line, fmt.Sprintf("not valid TOML: %.80q is already set on line %d; join the two", node.Key, node.Line)}
	}
}

func (b *tomlBuilder) open(root *Node, header *unstable.Node) *Node {
	node, line, isNew := b.descend(root, header.Key())
	wasHeaded := b.headed[node]
	b.headed[node] = true
	switch {
	case header.Kind == unstable.ArrayTable && (isNew || wasHeaded && node.Kind == Array):
		item := &Node{Kind: Table, Line: line}
		node.Kind, node.Children = Array, append(node.Children, item)
		return item
	case header.Kind == unstable.ArrayTable || wasHeaded || node.Kind != Table:
		b.setTwice(node, line)
	}
	return node
}

func (b *tomlBuilder) assign(table *Node, pair *unstable.Node) {
	node, line, isNew := b.descend(table, pair.Key())
	if !isNew {
		b.setTwice(node, line)
	}
	b.fill(node, pair.Value())
	node.End = int(pair.Raw.Offset + pair.Raw.Length)
}

func (b *tomlBuilder) fill(node *Node, value *unstable.Node) {
	node.Start, node.End = int(value.Raw.Offset), int(value.Raw.Offset+value.Raw.Length)
	node.Kind, node.Text = tomlKinds[value.Kind], unquoted(b.lines.text[node.Start:node.End], value.Data)
	if node.Kind == Array {
		b.fillArray(node, value)
		return
	}
	for pairs := value.Children(); pairs.Next(); {
		b.assign(node, pairs.Node())
	}
}

// unquoted returns a value's text. One with no escapes shares the document's memory.
func unquoted(raw string, value []byte) string {
	if len(raw) >= 2 && raw[1:len(raw)-1] == string(value) {
		return raw[1 : len(raw)-1]
	}
	return string(value)
}

// fillArray allocates all of the items at once, as a list may have 200,000.
func (b *tomlBuilder) fillArray(node *Node, array *unstable.Node) {
	count := 0
	for values := array.Children(); values.Next(); {
		count++
	}
	items := make([]Node, count)
	node.Children = make([]*Node, count)
	for i, values := 0, array.Children(); values.Next(); i++ {
		item, value := &items[i], values.Node()
		if item.Line = node.Line; value.Kind != unstable.Array { // the parser gives no position for a nested array
			item.Line = b.lines.lineOf(int(value.Raw.Offset))
		}
		b.fill(item, value)
		node.Children[i] = item
	}
}
