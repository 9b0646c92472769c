package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// draft is the text of a policy file under edit, with its tree. Edits touch only the bytes
// that they must.
type draft struct {
	text string
	root *document.Node
	err  error
}

// splice replaces text[start:end].
type splice struct {
	start, end int
	with       string
}

// errMisshapen says that a key to be edited holds the wrong kind of value. Loading names it.
var errMisshapen = errors.New("the file has a value of the wrong kind")

const blanks = " \t"

// apply makes the splices, which may overlap where they only remove.
func (d *draft) apply(splices ...splice) {
	if len(splices) == 0 || d.err != nil {
		return
	}
	slices.SortStableFunc(splices, func(a, b splice) int { return a.start - b.start })
	var text strings.Builder
	done := 0
	for _, s := range splices {
		text.WriteString(d.text[done:max(done, s.start)])
		text.WriteString(s.with)
		done = max(done, s.end)
	}
	d.text = text.String() + d.text[done:]
	d.root, d.err = document.ParseTOML(d.text)
}

func (d *draft) newline() string {
	if first, _, _ := strings.Cut(d.text, "\n"); strings.HasSuffix(first, "\r") {
		return "\r\n"
	}
	return "\n"
}

// appendLines adds at the end, which is the top level: a policy file has no tables.
func (d *draft) appendLines(lines ...string) {
	if d.text != "" && !strings.HasSuffix(d.text, "\n") {
		lines = slices.Insert(lines, 0, "")
	}
	d.apply(splice{len(d.text), len(d.text), strings.Join(lines, d.newline()) + d.newline()})
}

func (d *draft) set(key, value string) {
	switch node := d.root.Get(key); {
	case node == nil:
		d.appendLines(key + " = " + value)
	case node.Is(document.Array) || node.Is(document.Table):
		d.err = errMisshapen
	case node.Is(document.String) && strings.EqualFold(Quote(node.Text), value):
	default:
		d.apply(splice{node.Start, node.End, value})
	}
}

func (d *draft) add(list policy.List, rule policy.Rule) {
	folded := rule.String()
	switch array := d.root.Get(list.String()); {
	case array == nil:
		d.appendLines(list.String()+" = [", "  "+Quote(folded)+",", "]")
	case !array.Is(document.Array) || slices.ContainsFunc(array.Children, func(n *document.Node) bool { return !n.Is(document.String) }):
		d.err = errMisshapen
	case !slices.ContainsFunc(array.Children, func(item *document.Node) bool { return spells(item.Text, folded) }):
		d.apply(d.insertion(array, Quote(folded))...)
	}
}

// insertion adds a last item: on a line of its own if the closing bracket has one.
func (d *draft) insertion(array *document.Node, item string) []splice {
	bracket := array.End - 1
	lineStart, hasOwnLine := d.indentation(bracket)
	if len(array.Children) == 0 && hasOwnLine {
		return []splice{{lineStart, lineStart, "  " + item + "," + d.newline()}}
	} else if len(array.Children) == 0 {
		return []splice{{bracket, bracket, item}}
	}
	last := array.Children[len(array.Children)-1]
	if !hasOwnLine {
		return []splice{{last.End, last.End, ", " + item}}
	}
	indent := "  "
	if start, isFirst := d.indentation(last.Start); isFirst {
		indent = d.text[start:last.Start]
	}
	splices := []splice{{lineStart, lineStart, indent + item + "," + d.newline()}}
	if d.commaAfter(last) < 0 {
		splices = append(splices, splice{last.End, last.End, ","})
	}
	return splices
}

func (d *draft) forget(rule policy.Rule) {
	folded := rule.String()
	var splices []splice
	for _, list := range policy.Lists {
		keptLine := 0
		for _, item := range d.root.Get(list.String()).Items() {
			if !spells(item.Word(), folded) {
				keptLine = item.Line
				continue
			}
			if splices = append(splices, d.removal(item)...); item.Line != keptLine {
				splices = append(splices, d.disown(item)...)
			}
		}
	}
	d.apply(splices...)
}

var commentAfter = regexp.MustCompile(`^[ \t,]*#[^\r\n]*`)

// disown marks the comment beside an item that goes, which would otherwise seem to head the next.
func (d *draft) disown(item *document.Node) []splice {
	comment := commentAfter.FindString(d.text[item.End:])
	if comment == "" {
		return nil
	}
	end := item.End + len(strings.TrimRight(comment, blanks))
	return []splice{{end, end, " (its rule was removed)"}}
}

// removal takes out an item and its comma, and its line if nothing else is there.
func (d *draft) removal(item *document.Node) []splice {
	start, end := item.Start, d.skipBlanks(item.End)
	var splices []splice
	comma := d.commaAfter(item)
	if comma == end {
		end = d.skipBlanks(end + 1)
	} else if comma >= 0 {
		splices = append(splices, splice{comma, comma + 1, ""})
	}
	lineStart, isFirst := d.indentation(start)
	endsLine := d.text[end] == '\r' || d.text[end] == '\n'
	switch before := strings.TrimRight(d.text[:start], blanks); {
	case isFirst && endsLine:
		start, end = lineStart, end+strings.IndexByte(d.text[end:], '\n')+1
	case !isFirst && comma < 0 && strings.HasSuffix(before, ","):
		start, end = len(before)-1, item.End
	case endsLine:
		start = len(before)
	case d.text[end] == '#' && strings.HasSuffix(d.text[:start], "["):
		end = len(strings.TrimRight(d.text[:end], blanks))
	}
	return append(splices, splice{start, end, ""})
}

// indentation returns where the blanks before offset start, and whether a line starts there.
func (d *draft) indentation(offset int) (start int, startsLine bool) {
	before := strings.TrimRight(d.text[:offset], blanks)
	return len(before), strings.HasSuffix(before, "\n")
}

func (d *draft) skipBlanks(offset int) int {
	return len(d.text) - len(strings.TrimLeft(d.text[offset:], blanks))
}

var nextComma = regexp.MustCompile(`^(?:\s|#.*\n)*,`)

// commaAfter returns the offset of the comma that follows an item, or -1.
func (d *draft) commaAfter(item *document.Node) int {
	match := nextComma.FindStringIndex(d.text[item.End:])
	if match == nil {
		return -1
	}
	return item.End + match[1] - 1
}

// spells reports whether text is a spelling of the rule that folds to folded.
func spells(text, folded string) bool {
	rule, err := policy.ParseRule(text)
	return err == nil && rule.String() == folded
}
