package foreign

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// maxSeparators stops a file that is far past policy.MaxRules before a parser spends a
// hundred times its size on it.
const maxSeparators = 5 * policy.MaxRules

// File is one parsed file.
type File struct {
	Path   string
	Scope  Scope
	Format Format
	// Fault says why the file cannot be read. Format may then be nil.
	Fault *Remark
	// Text is the content in UTF-8, with no byte order mark. Root is nil for a text list.
	Text string
	Root *document.Node
	// HasList is set by Read if the file holds a list, even an empty one.
	HasList bool

	syntax  syntax
	entries int
}

// Parse parses a file's content in that format, or detects the format if it is nil.
func Parse(path string, data []byte, format Format) *File {
	f := &File{Path: path, Scope: scopeOf(path), Format: format}
	if err := f.parse(data); err != nil {
		f.Fault = &Remark{Source: f.at(nil), Level: Error, Effect: Fatal, Message: err.Error()}
		if located, ok := errors.AsType[*document.SyntaxError](err); ok {
			f.Fault.Source.Line, f.Fault.Message = located.Line, located.Message
		}
	}
	return f
}

// Decode returns a file's content in UTF-8, with no byte order mark.
func Decode(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return string(text), err
}

var errTooMany = errors.New("the file holds more than 200,000 rules, which is the limit; use wildcards or ranges")

func (f *File) parse(data []byte) (err error) {
	if len(data) > MaxFileSize {
		return errors.New("the file is larger than 16 MiB, which is the limit")
	}
	if f.Text, err = Decode(data); err != nil {
		return err
	}
	if strings.Contains(f.Text, "\x00") {
		return errors.New("this is not a text file; save it as UTF-8")
	}
	f.syntax = f.findSyntax()
	if f.separators() > maxSeparators {
		return errTooMany
	}
	if f.syntax != textSyntax {
		if f.Root, err = parsers[f.syntax](f.Text); err != nil {
			return err
		}
	}
	if err = f.findFormat(); err == nil && f.onlyFitsManaged() {
		f.Scope = Managed
	}
	return err
}

// separators counts the characters that can each bring a value with them.
func (f *File) separators() (count int) {
	for _, separator := range map[syntax]string{tomlSyntax: ",", jsonSyntax: ",", yamlSyntax: ",\n"}[f.syntax] {
		count += strings.Count(f.Text, string(separator))
	}
	return count
}

type syntax uint8

const (
	textSyntax syntax = iota
	tomlSyntax
	jsonSyntax
	yamlSyntax
)

var (
	parsers = map[syntax]func(string) (*document.Node, error){
		tomlSyntax: document.ParseTOML, jsonSyntax: document.ParseJSON, yamlSyntax: document.ParseYAML,
	}
	syntaxByExtension = map[string]syntax{
		".toml": tomlSyntax, ".json": jsonSyntax, ".jsonc": jsonSyntax, ".yaml": yamlSyntax, ".yml": yamlSyntax,
	}
	// openings match the first line of each syntax, and no rule.
	openings = map[syntax]*regexp.Regexp{
		tomlSyntax: regexp.MustCompile(`^([\w."'-]+\s*=|\[\[?[\w."' -]+\])`),
		jsonSyntax: regexp.MustCompile(`^(\{|//|/\*|\[\s*$)`),
		yamlSyntax: regexp.MustCompile(`^(---|["']?[\w-]+["']?:(\s|$))`),
	}
)

// findSyntax never takes a broken document for a text list, in which its deny rules would allow.
func (f *File) findSyntax() syntax {
	extension := strings.ToLower(filepath.Ext(f.Path))
	if f.Format == Native && strings.HasPrefix(strings.TrimSpace(f.Text), "{") && extension != ".toml" {
		return jsonSyntax
	} else if f.Format == Native {
		return tomlSyntax
	} else if known, found := syntaxByExtension[extension]; found {
		return known
	}
	for line := range strings.Lines(f.Text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		for known, opening := range openings {
			if opening.MatchString(line) {
				return known
			}
		}
		return textSyntax
	}
	if extension == "" && f.Format == nil {
		return tomlSyntax // an empty policy, such as /dev/null
	}
	return textSyntax
}

// errUnknown is the Fault of a JSON or YAML file that has no format's keys.
var errUnknown = errors.New("no list here: the file has none of the keys of Claude Code, sandbox-runtime, node9, Cilium, Harden-Runner or Bullfrog")

func (f *File) findFormat() error {
	isText := f.syntax == textSyntax
	switch {
	case f.Format != nil && slices.Contains(textFormats, f.Format) != isText:
		return fmt.Errorf("the file is not in the format %s; leave out --format to have it detected", f.Format.Name())
	case f.Format != nil:
		return nil
	case isText:
		f.Format = plain
		return nil
	}
	for _, format := range keyedFormats {
		if format.recognises(f) {
			f.Format = format
			return nil
		}
	}
	return errUnknown
}

// NoList is the message for a file that holds no list.
func (f *File) NoList() string {
	if f.Format == Native {
		return "no list here: hosts go in " + Native.listPlace()
	}
	return fmt.Sprintf("no list here: the format %s has its hosts in %s", f.Format.Name(), f.Format.listPlace())
}

// at is the place of the first node that is present, else the top of the file.
func (f *File) at(nodes ...*document.Node) policy.Source {
	for _, node := range nodes {
		if node != nil {
			return policy.Source{File: f.Path, Line: node.Line}
		}
	}
	return policy.Source{File: f.Path, Line: 1}
}

// hasAny reports whether the file has one of these keys at its top level.
func (f *File) hasAny(keys ...string) bool {
	return slices.ContainsFunc(f.Root.Members(), func(member *document.Node) bool { return slices.Contains(keys, member.Key) })
}
