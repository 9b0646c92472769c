package formats

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/egressd/egressd/internal/document"
	"github.com/egressd/egressd/policy"
)

// Level is how much a Remark weighs in a check.
type Level uint8

// The levels. A check does not show a Note.
const (
	Note Level = iota
	Warning
	Error
)

func (l Level) String() string { return [...]string{"note", "warning", "error"}[l] }

// Effect is what a Remark means for the policy that is made from a file.
type Effect uint8

// The effects.
const (
	NoEffect Effect = iota
	Surprise        // the policy is faithful, but may not be what its author expects
	LeftOut         // an allow entry is missing from the policy
	Fatal           // no policy can be made
)

// Remark is something to tell about one line.
type Remark struct {
	Source  policy.Source
	Level   Level
	Effect  Effect
	Message string
}

func (r Remark) String() string {
	if r.Effect == LeftOut {
		return fmt.Sprintf("%s: left out: %s", r.Source, r.Message)
	}
	return fmt.Sprintf("%s: %s", r.Source, r.Message)
}

// Compare orders remarks by file and line.
func (r Remark) Compare(other Remark) int {
	return cmp.Or(cmp.Compare(r.Source.File, other.Source.File), cmp.Compare(r.Source.Line, other.Source.Line))
}

// List is what some files say.
type List struct {
	Layer   policy.Layer
	Remarks []Remark
	// Unkept holds valid allow rules that are not in Layer. A check still judges their hosts.
	Unkept []policy.Rule
	// Found is false if the files hold no list at all, not even an empty one.
	Found bool
}

// Err joins the Fatal remarks, and is nil if there are none.
func (l *List) Err() error {
	var problems []error
	for _, line := range Lines(l.Remarks, func(r Remark) bool { return r.Effect == Fatal }) {
		problems = append(problems, errors.New(line))
	}
	return errors.Join(problems...)
}

// Lines prints the wanted remarks. Past a screenful, one last line counts the rest.
func Lines(remarks []Remark, wanted func(Remark) bool) []string {
	const most = 50
	var lines []string
	count := 0
	for _, remark := range remarks {
		if !wanted(remark) {
			continue
		}
		if count++; count <= most {
			lines = append(lines, remark.String())
		}
	}
	if count > most {
		lines = append(lines, fmt.Sprintf("and %d more, which `egressd check` lists", count-most))
	}
	return lines
}

func (l *List) sortRemarks() { slices.SortStableFunc(l.Remarks, Remark.Compare) }

func (l *List) remark(source policy.Source, level Level, effect Effect, format string, args ...any) {
	l.Remarks = append(l.Remarks, Remark{source, level, effect, fmt.Sprintf(format, args...)})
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

// strings returns the items of a list of strings.
func (l *List) strings(f *File, node *document.Node) []*document.Node {
	if !l.expect(f, node, document.Array) || !l.admit(f, f.at(node), len(node.Children)) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(node.Children), func(item *document.Node) bool {
		return !l.expect(f, item, document.String)
	})
}
