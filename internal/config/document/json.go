package document

import (
	"regexp"
	"strconv"
	"strings"
	"text/scanner"

	"github.com/tailscale/hujson"
)

// ParseJSON reads JSON, with or without comments and trailing commas. Its error is a *SyntaxError.
func ParseJSON(text string) (*Node, error) {
	if err := checkDepth(text); err != nil {
		return nil, err
	}
	lines := &lineCounter{text: text}
	// A line comment must end in a line break, which editors leave off the last line.
	value, err := hujson.Parse([]byte(text + "\n"))
	if err != nil {
		fault := libraryError("JSON", err)
		fault.Line = min(fault.Line, lines.lineOf(len(text)))
		return nil, fault
	}
	return jsonNode(&value, lines), nil
}

// checkDepth stands in for the limit that hujson lacks: it recurses until the stack overflows.
// JSON's strings and comments end where Go's do.
func checkDepth(text string) error {
	const deepest = 1000
	var tokens scanner.Scanner
	tokens.Init(strings.NewReader(text))
	tokens.Mode, tokens.Error = scanner.ScanStrings|scanner.ScanComments|scanner.SkipComments, func(*scanner.Scanner, string) {}
	for depth := 0; depth <= deepest; {
		switch tokens.Scan() {
		case scanner.EOF:
			return nil
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
	}
	return &SyntaxError{tokens.Line, "not valid JSON: values are nested more than 1,000 deep"}
}

var jsonKinds = map[hujson.Kind]Kind{'n': Null, 'f': Bool, 't': Bool, '"': String, '0': Number, '[': Array, '{': Table}

func jsonNode(value *hujson.Value, lines *lineCounter) *Node {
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
