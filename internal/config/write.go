package config

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// maxAligned keeps one long rule from pushing every comment of its list to the right.
const maxAligned = 44

// Entry is one element of a list, with the comment that follows it on its line.
type Entry[T any] struct {
	Value   T
	Comment string
}

// Document is a policy file. Lists keep their order; what is nil or empty is left out, except
// that there is always an allow list to add to. Whatever text it is given stays text: a comment
// cannot end its line, and a rule cannot end its string.
type Document struct {
	Header        []string // comment lines at the top
	Mode          *policy.Mode
	Strict        *bool
	Inspect       *bool
	Proxy         *policy.Rule
	Presets       []Entry[string]
	Rules         [len(policy.Lists)][]Entry[policy.Rule] // indexed by policy.List
	Listen        []Entry[policy.PortRange]
	Repos         []Entry[policy.Repo]
	Opaque, Quiet []Entry[policy.Rule]
	Secrets       []policy.Secret
	Footer        []string // comment lines at the end
}

// FromLayer returns a Document that says what layer says, less its temporary rules.
func FromLayer(layer policy.Layer) Document {
	d := Document{
		Mode: valueOf(layer.Mode), Strict: valueOf(layer.Strict), Inspect: valueOf(layer.Inspect), Proxy: layer.Proxy,
		Presets: entriesOf(layer.Presets), Listen: entriesOf(layer.Listen), Repos: entriesOf(layer.Repos), Secrets: layer.Secrets,
	}
	for _, rule := range layer.Opaque {
		d.Opaque = append(d.Opaque, Entry[policy.Rule]{Value: rule})
	}
	for _, rule := range layer.Quiet {
		d.Quiet = append(d.Quiet, Entry[policy.Rule]{Value: rule})
	}
	for _, list := range policy.Lists {
		for _, rule := range layer.Rules[list] {
			if rule.Until == 0 {
				d.Add(list, rule, "")
			}
		}
	}
	return d
}

func valueOf[T any](setting *policy.Setting[T]) *T {
	if setting == nil {
		return nil
	}
	return &setting.Value
}

func entriesOf[T any](settings []policy.Setting[T]) (entries []Entry[T]) {
	for _, setting := range settings {
		entries = append(entries, Entry[T]{Value: setting.Value})
	}
	return entries
}

// Add appends a rule to a list.
func (d *Document) Add(list policy.List, rule policy.Rule, comment string) {
	d.Rules[list] = append(d.Rules[list], Entry[policy.Rule]{rule, comment})
}

// Write writes the file. An element that a list holds twice is written once, with its first
// comment. If a rule could not be read back as it is, Write writes nothing and says which.
func (d *Document) Write(w io.Writer) error {
	if err := d.check(); err != nil {
		return err
	}
	sections := []string{comments(d.Header), d.settings(), array("presets", d.Presets, Quote), array("repos", d.Repos, quoteRepo)}
	for _, list := range policy.Lists {
		section := array(list.String(), d.Rules[list], quoteRule)
		if section == "" && list == policy.AllowList {
			section = "allow = []\n"
		}
		sections = append(sections, section)
	}
	sections = append(sections, array("opaque", d.Opaque, quoteRule), array("quiet", d.Quiet, quoteRule), array("listen", d.Listen, quotePorts))
	sections = append(append(sections, d.secretTables()...), comments(d.Footer))

	var file strings.Builder
	for _, section := range sections {
		if section != "" && file.Len() > 0 {
			file.WriteByte('\n')
		}
		file.WriteString(section)
	}
	_, err := io.WriteString(w, file.String())
	return err
}

func (d *Document) check() error {
	for _, entries := range append(d.Rules[:], d.Opaque, d.Quiet) {
		for _, entry := range entries {
			if err := checkSpelling(entry.Value); err != nil {
				return fmt.Errorf("%w; leave it out", err)
			}
		}
	}
	return nil
}

// checkSpelling refuses a rule that would be read back as another one, or not at all.
func checkSpelling(rule policy.Rule) error {
	if text := rule.String(); !utf8.ValidString(text) || fold(text) != text {
		return fmt.Errorf("the rule %q cannot be written in a policy file", text)
	}
	return nil
}

// secretTables come last, since any key below a table's heading would belong to it.
func (d *Document) secretTables() (tables []string) {
	written := map[string]bool{}
	for _, secret := range d.Secrets {
		if written[secret.String()] {
			continue
		}
		written[secret.String()] = true
		hosts := make([]string, len(secret.Hosts))
		for i, host := range secret.Hosts {
			hosts[i] = quoteRule(host)
		}
		table := "[secrets." + secret.Name + "]\nhosts = [" + strings.Join(hosts, ", ") + "]\n"
		if secret.File != "" {
			table += "file = " + Quote(secret.File) + "\n"
		}
		tables = append(tables, table)
	}
	return tables
}

func (d *Document) settings() string {
	var text string
	if d.Mode != nil {
		text += "mode = " + Quote(d.Mode.String()) + "\n"
	}
	if d.Strict != nil {
		text += "strict = " + strconv.FormatBool(*d.Strict) + "\n"
	}
	if d.Inspect != nil {
		text += "inspect = " + strconv.FormatBool(*d.Inspect) + "\n"
	}
	if d.Proxy != nil {
		text += "proxy = " + quoteRule(*d.Proxy) + "\n"
	}
	return text
}

func comments(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(commentLine(line) + "\n")
	}
	return text.String()
}

func commentLine(text string) string { return strings.TrimSpace("# " + printable.String(text)) }

func array[T any](key string, entries []Entry[T], spell func(T) string) string {
	if len(entries) == 0 {
		return ""
	}
	var lines []Entry[string]
	width, seen := 0, make(map[string]bool, len(entries))
	for _, entry := range entries {
		value := spell(entry.Value) + ","
		if seen[value] {
			continue
		}
		seen[value] = true
		lines = append(lines, Entry[string]{value, entry.Comment})
		if entry.Comment != "" && len(value) <= maxAligned {
			width = max(width, len(value))
		}
	}
	var text strings.Builder
	for _, line := range lines {
		if line.Comment != "" {
			line.Value = fmt.Sprintf("%-*s # %s", width, line.Value, printable.String(line.Comment))
		}
		text.WriteString("  " + line.Value + "\n")
	}
	return key + " = [\n" + text.String() + "]\n"
}

func quoteRule(rule policy.Rule) string { return Quote(rule.String()) }

func quoteRepo(repo policy.Repo) string { return Quote(string(repo)) }

func quotePorts(ports policy.PortRange) string {
	if ports.First == ports.Last {
		return ports.String()
	}
	return Quote(ports.String())
}

// Quote spells a TOML basic string. Go's own quoting uses escapes that TOML 1.0 lacks.
func Quote(text string) string {
	quoted := []byte{'"'}
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case strconv.IsPrint(r):
			quoted = utf8.AppendRune(quoted, r)
		default:
			quoted = fmt.Appendf(quoted, `\U%08X`, r)
		}
	}
	return string(append(quoted, '"'))
}
