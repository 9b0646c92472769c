package document

import (
	"regexp"
	"strconv"

	"github.com/tailscale/hujson"
)

// ParseJSON reads JSON, with or without comments and trailing commas. Its error is a *SyntaxError.
func ParseJSON(text string) (*Node, error) {
	// A line comment must end in a line break, which editors leave off the last line.
	value, err := hujson.Parse([]byte(text + "\n"))
	if err != nil {
		return nil, libraryError("JSON", err)
	}
	return jsonNode(&value, indexLines(text)), nil
}

var jsonKinds = map[hujson.Kind]Kind{'n': Null, 'f': Bool, 't': Bool, '"': String, '0': Number, '[': Array, '{': Table}

func jsonNode(value *hujson.Value, lines lineIndex) *Node {
	node := &Node{Kind: jsonKinds[value.Value.Kind()], Line: lines.lineOf(value.StartOffset)}
	switch content := value.Value.(type) {
	case hujson.Literal:
		node.Text = content.String()
	case *hujson.Array:
		for i := range content.Elements {
			node.Children = append(node.Children, jsonNode(&content.Elements[i], lines))
		}
	case *hujson.Object:
		for i := range content.Members {
			name, member := jsonNode(&content.Members[i].Name, lines), jsonNode(&content.Members[i].Value, lines)
			member.Key, member.Line = name.Text, name.Line
			node.Children = append(node.Children, member)
		}
	}
	return node
}

// Both libraries give an error's line only in its text.
var errorPrefix = regexp.MustCompile(`^(?:hujson|yaml): (?:line (\d+)(?:, column \d+)?: )?`)

func libraryError(syntax string, err error) *SyntaxError {
	message, line := err.Error(), 1
	if match := errorPrefix.FindStringSubmatch(message); match != nil {
		message = message[len(match[0]):]
		line, _ = strconv.Atoi(match[1])
	}
	const longest = 120 // the message can quote a token of any length
	return &SyntaxError{max(line, 1), "not valid " + syntax + ": " + message[:min(len(message), longest)]}
}
