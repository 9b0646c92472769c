// Package document reads TOML, JSON and YAML into one kind of tree that remembers lines.
package document

import (
	"fmt"
	"slices"
	"strings"
)

// Kind says what a Node holds.
type Kind uint8

// The kinds. Other is a date, or whatever else no setting takes.
const (
	Null Kind = iota
	String
	Bool
	Number
	Other
	Array
	Table
)

func (k Kind) String() string {
	return [...]string{"null", "a string", "true or false", "a number", "a date", "a list", "a table"}[k]
}

// Node is one value. Its methods take a nil Node for a value that is absent.
type Node struct {
	Kind     Kind
	Key      string // of a member of a Table
	Text     string // of a scalar
	Children []*Node
	// Line is that of the key, or of the value itself where it has none.
	Line int
	// Start and End are byte offsets. TOML gives both for scalars and End for a key's array;
	// YAML gives the Start of the value's first line, which is StartLine.
	Start, End, StartLine int
}

// Get follows keys down through tables. Of two equal keys the last counts, as in JavaScript.
func (n *Node) Get(keys ...string) *Node {
	if len(keys) == 0 {
		return n
	}
	for _, member := range slices.Backward(n.Members()) {
		if member.Key == keys[0] {
			return member.Get(keys[1:]...)
		}
	}
	return nil
}

// Is reports whether the node is present and of that kind.
func (n *Node) Is(kind Kind) bool { return n != nil && n.Kind == kind }

// Members returns the children of a Table.
func (n *Node) Members() []*Node { return n.childrenOf(Table) }

// Items returns the children of an Array.
func (n *Node) Items() []*Node { return n.childrenOf(Array) }

func (n *Node) childrenOf(kind Kind) []*Node {
	if !n.Is(kind) {
		return nil
	}
	return n.Children
}

// Word returns the text of a String, and "" for anything else.
func (n *Node) Word() string {
	if !n.Is(String) {
		return ""
	}
	return n.Text
}

// IsTrue reports whether the node is the Bool true.
func (n *Node) IsTrue() bool { return n.Is(Bool) && strings.EqualFold(n.Text, "true") }

// IsFalse reports whether the node is the Bool false. An absent node is neither true nor false.
func (n *Node) IsFalse() bool { return n.Is(Bool) && !n.IsTrue() }

// SyntaxError says why a text is not a document.
type SyntaxError struct {
	Line    int
	Message string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// lineCounter turns offsets into line numbers. It counts from the offset that it was last asked
// for, so asking in order takes one pass over the text.
type lineCounter struct {
	text           string
	offset, breaks int // there are that many line breaks before offset
}

// lineOf takes the end of the text to be on its last line.
func (c *lineCounter) lineOf(offset int) int {
	offset = max(0, min(offset, len(c.text)-1))
	if offset >= c.offset {
		c.breaks += strings.Count(c.text[c.offset:offset], "\n")
	} else {
		c.breaks -= strings.Count(c.text[offset:c.offset], "\n")
	}
	c.offset = offset
	return c.breaks + 1
}
