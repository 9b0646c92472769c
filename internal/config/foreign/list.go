package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// List is what some files say.
type List struct {
	Layer   policy.Layer
	Remarks []Remark
	// Sections holds the lists as they are written, whether or not they are part of Layer.
	Sections []Section
	// Advice is for whoever converts the files, and concerns no one line.
	Advice []string
}

// Section is one list in one file.
type Section struct {
	List  policy.List
	Rules []policy.Rule
}

// Entry is the text of one rule, and its place.
type Entry struct {
	Text   string
	Source policy.Source
}

// Require makes it Fatal that none of the files that were read holds a list, not even an empty
// one. What else was noticed may be the reason, so that becomes Fatal too.
func (l *List) Require(files ...*File) {
	if l.Err() != nil {
		return
	}
	effect := Surprise
	if !slices.ContainsFunc(files, func(f *File) bool { return f.HasList }) {
		effect = Fatal
		for i, remark := range l.Remarks {
			if remark.Concerns() {
				l.Remarks[i].Effect = Fatal
			}
		}
	}
	for _, f := range files {
		if !f.HasList {
			l.remark(f.at(nil), Note, effect, "%s", f.NoList())
		}
	}
}

// Err joins the Fatal remarks, and is nil if there are none.
func (l *List) Err() error {
	var problems []error
	for _, line := range Lines(l.Remarks, func(r Remark) bool { return r.Effect == Fatal }) {
		problems = append(problems, errors.New(line))
	}
	return errors.Join(problems...)
}

func (l *List) advise(text string) {
	if !slices.Contains(l.Advice, text) {
		l.Advice = append(l.Advice, text)
	}
}

// advisePreset says what a list for an agent's commands lacks under a guard.
func (l *List) advisePreset(name string) {
	l.advise(fmt.Sprintf("a guard covers the agent too, not only its commands: add presets = [%q], or --preset %[1]s, for its own hosts", name))
}

// keep makes a section part of the policy.
func (l *List) keep(section Section) {
	if rules := &l.Layer.Rules[section.List]; len(*rules) == 0 {
		*rules = slices.Clip(section.Rules) // a long list is not worth copying
	} else {
		*rules = append(*rules, section.Rules...)
	}
}

// shutOut says that a section is no part of the policy, as it is none of the tool's.
func (l *List) shutOut(section Section, why string) {
	for _, rule := range section.Rules {
		l.remark(rule.Source, Note, Surprise, "%s does not apply: %s", rule, why)
	}
}

func (l *List) remark(source policy.Source, level Level, effect Effect, format string, args ...any) {
	l.Remarks = append(l.Remarks, Remark{source, level, effect, fmt.Sprintf(format, args...)})
}

func (l *List) warn(source policy.Source, format string, args ...any) {
	l.remark(source, Warning, NoEffect, format, args...)
}

func (l *List) fail(source policy.Source, format string, args ...any) {
	l.remark(source, Error, Fatal, format, args...)
}

// expect reports whether node is of that kind. A value of another kind is a fault; an absent
// or null one is not.
func (l *List) expect(f *File, node *document.Node, kind document.Kind) bool {
	if node != nil && node.Kind != kind && node.Kind != document.Null {
		l.fail(f.at(node), "%s must be %s, not %s", cmp.Or(node.Key, "each entry"), kind, node.Kind)
	}
	return node.Is(kind)
}

// admit counts entries towards a file's limit, and reports whether it still holds.
func (l *List) admit(f *File, source policy.Source, entries int) bool {
	before := f.entries
	if f.entries += entries; f.entries > policy.MaxRules && before <= policy.MaxRules {
		l.fail(source, "%v", errTooMany)
	}
	return f.entries <= policy.MaxRules
}

// items returns the items of a list, which may be absent, and counts them towards the file's limit.
func (l *List) items(f *File, list *document.Node) []*document.Node {
	if !l.expect(f, list, document.Array) || !l.admit(f, f.at(list), len(list.Children)) {
		return nil
	}
	return list.Children
}

// entries returns the items of a list of strings.
func (l *List) entries(f *File, node *document.Node) []Entry {
	items := l.items(f, node)
	entries := make([]Entry, 0, len(items))
	for _, item := range items {
		if l.expect(f, item, document.String) {
			entries = append(entries, Entry{item.Text, f.at(item)})
		}
	}
	return entries
}

// hosts reads a list of hosts, which may be absent.
func (l *List) hosts(f *File, node *document.Node, d dialect, list policy.List) Section {
	f.HasList = f.HasList || node.Is(document.Array)
	return l.translate(d, list, l.entries(f, node))
}
