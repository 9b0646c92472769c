package document

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseYAML reads one YAML document. An alias shares the children of its anchor, so a walk
// over the whole tree can take exponential time. Its error is a *SyntaxError.
func ParseYAML(text string) (*Node, error) {
	b := yamlBuilder{lines: indexLines(text), anchors: map[*yaml.Node]*Node{}}
	root := &Node{Line: 1}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, libraryError("YAML", err)
		}
		switch next := b.node(parsed.Content[0]); {
		case root.Kind == Null:
			root = next
		case next.Kind != Null:
			return nil, &SyntaxError{next.Line, "a second YAML document starts here; keep one in a file"}
		}
	}
}

type yamlBuilder struct {
	lines   lineIndex
	anchors map[*yaml.Node]*Node
}

var yamlKinds = map[string]Kind{"!!null": Null, "!!str": String, "!!bool": Bool, "!!int": Number, "!!float": Number}

func (b *yamlBuilder) node(value *yaml.Node) *Node {
	if value.Kind == yaml.AliasNode {
		alias := *b.anchors[value.Alias]
		return &alias
	}
	node := &Node{Kind: Other, Text: value.Value, Line: value.Line, StartLine: value.Line}
	node.Start = b.lines[min(max(value.Line, 1), len(b.lines))-1] // YAML knows more line breaks than we do
	if value.Anchor != "" {
		b.anchors[value] = node
	}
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
	default:
		if kind, known := yamlKinds[value.ShortTag()]; known {
			node.Kind = kind
		}
	}
	return node
}
