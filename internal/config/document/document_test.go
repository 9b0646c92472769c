package document

import (
	"errors"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

var parsers = map[string]func(string) (*Node, error){"toml": ParseTOML, "json": ParseJSON, "yaml": ParseYAML}

func TestLines(t *testing.T) {
	for syntax, text := range map[string]string{
		"toml": "# one\r\n[a]\r\nb = [\r\n\r\n  'x', # five\r\n  \"y\"]\r\non = true",
		"json": "// one\n{\"a\": {\n\"b\": [\n\n\"x\", /* five */\n\"\\u0079\",],\n\"on\": true}} // end",
		"yaml": "---\na:\n  b:\n\n  - &anchor x\n  - y\n  on: True\nc: *anchor\n---\n",
	} {
		root, err := parsers[syntax](text)
		if err != nil {
			t.Fatal(syntax, err)
		}
		list := root.Get("a", "b")
		if items := list.Items(); list.Line != 3 || len(items) != 2 || items[0].Line != 5 || items[1].Line != 6 || items[1].Word() != "y" {
			t.Errorf("%s: the list is %+v", syntax, list)
		}
		if !root.Get("a", "on").IsTrue() || root.Get("a", "absent").IsFalse() || root.Get("a", "b", "c") != nil {
			t.Errorf("%s: Get is wrong", syntax)
		}
	}
}

func TestSyntaxErrors(t *testing.T) {
	for _, c := range []struct {
		syntax, text, message string
		line                  int
	}{
		{"toml", "a = 1\nb = [\n'x'\n'y']", "not valid TOML", 4},
		{"toml", "a = 1\n\na = 2", `"a" is already set on line 1`, 3},
		{"toml", "a = [\n“x”]", "U+201C", 2},
		{"json", "{\n", "unexpected EOF", 1},
		{"toml", "[a]\n[b]\n[a]", "already set", 3},
		{"toml", "a = 1\na.b = 2", "already set", 2},
		{"toml", "a = {b = 1, b = 2}", "already set", 1},
		{"toml", strings.Repeat("a.", maxKeys+1) + "a = 1", "500,000 keys", 1},
		{"json", "{\n\"a\": 1\n\"b\": 2}", "not valid JSON", 3},
		{"json", "\n" + strings.Repeat(`["]",`, 2000), "nested", 2},
		{"yaml", "a: 1\nb: @", "not valid YAML", 2},
		{"yaml", "a: 1\n---\nb: 2", "second YAML document", 3},
	} {
		_, err := parsers[c.syntax](c.text)
		if fault, ok := errors.AsType[*SyntaxError](err); !ok || fault.Line != c.line || !strings.Contains(fault.Message, c.message) {
			t.Errorf("%s %.40q: got %v, want line %d: %s", c.syntax, c.text, err, c.line, c.message)
		}
	}
}

// FuzzTOML holds the tree to the library's own decoder: all that it accepts, with the same keys.
func FuzzTOML(f *testing.F) {
	f.Add("a = [1, [2], {b.c = 'x'}]\n[d.e]\n[d]\nf = 1979-05-27\n[[g]]\n[g.h]\n[[g]]\n[g.h]\n")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := ParseTOML(text)
		var want map[string]any
		if toml.Unmarshal([]byte(text), &want) != nil {
			return
		}
		if err != nil {
			t.Fatal(err)
		}
		compare(t, root, want)
	})
}

func compare(t *testing.T, node *Node, want any) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		if !node.Is(Table) || len(node.Children) != len(want) {
			t.Fatalf("got %+v, want %v", node, want)
		}
		for key, value := range want {
			compare(t, node.Get(key), value)
		}
	case []any:
		if !node.Is(Array) || len(node.Children) != len(want) {
			t.Fatalf("got %+v, want %v", node, want)
		}
		for i, value := range want {
			compare(t, node.Children[i], value)
		}
	case string:
		if !node.Is(String) || node.Text != want {
			t.Fatalf("got %+v, want %q", node, want)
		}
	}
}
