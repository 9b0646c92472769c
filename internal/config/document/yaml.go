package document

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxExpanded bounds a document with its aliases written out, counted in values and in runs of
// bytesPerValue bytes of text. A few kilobytes of aliases can stand for billions of values.
const (
	maxExpanded   = 2_000_000
	bytesPerValue = 16
)

// ParseYAML reads one YAML document, or several Kubernetes resources as the items of one. Its
// error is a *SyntaxError.
func ParseYAML(text string) (*Node, error) {
	b := yamlBuilder{lineStarts: lineStarts(text), anchors: map[*yaml.Node]*anchor{}}
	var documents []*Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			return joinDocuments(documents)
		} else if err != nil {
			return nil, libraryError("YAML", err)
		}
		if next := b.node(parsed.Content[0]); b.err != nil {
			return nil, b.err
		} else if next.Kind != Null {
			documents = append(documents, next)
		}
	}
}

// lineStarts returns the offset at which each line starts.
func lineStarts(text string) []int {
	starts := []int{0}
	for line := range strings.Lines(text) {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	return starts
}

func joinDocuments(documents []*Node) (*Node, error) {
	switch {
	case len(documents) == 0:
		return &Node{Line: 1}, nil
	case len(documents) == 1:
		return documents[0], nil
	case slices.ContainsFunc(documents, func(document *Node) bool { return document.Get("kind") == nil }):
		return nil, &SyntaxError{documents[1].Line, "a second YAML document starts here; keep one in a file"}
	}
	return &Node{Kind: Table, Line: 1, Children: []*Node{{Kind: Array, Key: "items", Line: 1, Children: documents}}}, nil
}

type yamlBuilder struct {
	lineStarts []int
	anchors    map[*yaml.Node]*anchor
	expanded   int
	err        error
}

// anchor is a value that aliases share, with its expanded size.
type anchor struct {
	node *Node
	size int
}

var yamlKinds = map[string]Kind{"!!null": Null, "!!str": String, "!!bool": Bool, "!!int": Number, "!!float": Number}

func (b *yamlBuilder) node(value *yaml.Node) *Node {
	if value.Kind == yaml.AliasNode {
		return b.alias(value)
	}
	before := b.expanded
	b.expanded += 1 + len(value.Value)/bytesPerValue
	node := b.build(value)
	if value.Anchor != "" {
		b.anchors[value] = &anchor{node, b.expanded - before}
	}
	return node
}

func (b *yamlBuilder) alias(value *yaml.Node) *Node {
	switch shared := b.anchors[value.Alias]; {
	case b.err != nil:
	case shared == nil:
		b.err = &SyntaxError{value.Line, "this alias stands inside its own anchor"}
	case b.expanded+shared.size > maxExpanded:
		b.err = &SyntaxError{value.Line, "with its aliases written out, the file has more than 2,000,000 values, which is the limit"}
	default:
		b.expanded += shared.size
		alias := *shared.node
		return &alias
	}
	return &Node{Line: value.Line}
}

func (b *yamlBuilder) build(value *yaml.Node) *Node {
	node := &Node{Kind: Other, Text: value.Value, Line: value.Line, StartLine: value.Line}
	node.Start = b.lineStarts[min(max(value.Line, 1), len(b.lineStarts))-1] // YAML knows more line breaks than we do
	switch value.Kind {
	case yaml.SequenceNode:
		node.Kind = Array
		for _, item := range value.Content {
			node.Children = append(node.Children, b.node(item))
		}
	case yaml.MappingNode:
		node.Kind = Table
		for i := 0; i+1 < len(value.Content); i += 2 {
			name, member := b.node(value.Content[i]), b.node(value.Content[i+1])
			member.Key, member.Line = name.Text, name.Line
			node.Children = append(node.Children, member)
		}
		node.Children = mergeKeys(node.Children)
	default:
		if kind, known := yamlKinds[value.ShortTag()]; known {
			node.Kind = kind
		}
	}
	return node
}

// mergeKeys replaces "<<" by the members of the tables that it names, less those that are set already.
func mergeKeys(members []*Node) []*Node {
	at := slices.IndexFunc(members, func(member *Node) bool { return member.Key == "<<" })
	if at < 0 {
		return members
	}
	tables := append([]*Node{members[at]}, members[at].Items()...)
	members = slices.Delete(members, at, at+1)
	isSet := map[string]bool{}
	for _, member := range members {
		isSet[member.Key] = true
	}
	for _, table := range tables {
		for _, member := range table.Members() {
			if !isSet[member.Key] {
				isSet[member.Key], members = true, append(members, member)
			}
		}
	}
	return members
}
