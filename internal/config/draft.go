package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
)

// draft is the text of a policy file under edit, with its tree. Edits touch only the bytes
// that they must.
type draft struct {
	text   string
	parsed *document.Node // nil once text has changed
	err    error

	// sound holds the keys of the lists whose rules are all known to load.
	sound []string
	// abridged is text less the stretches of those lists that lie clear of the last splices. It loads
	// exactly if text does, and checking it spares an edit a second reading of a long list.
	abridged string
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
	slices.SortStableFunc(splices, byStart)
	d.abridge(splices)
	d.text, d.parsed = spliced(d.text, splices), nil
}

func byStart(a, b splice) int { return a.start - b.start }

func spliced(text string, sorted []splice) string {
	pieces, done := make([]string, 0, 2*len(sorted)+1), 0
	for _, s := range sorted {
		pieces, done = append(pieces, text[done:max(done, s.start)], s.with), max(done, s.end)
	}
	return strings.Join(append(pieces, text[done:]), "")
}

// abridge sets abridged for the text that the sorted splices will make. Each stretch that it drops
// runs from the start of one item to the start of the next, so what is left is the same list with
// fewer items.
func (d *draft) abridge(sorted []splice) {
	all := slices.Clone(sorted)
	for _, key := range d.sound {
		items, ahead := d.parsed.Get(key).Items(), sorted
		for i := 1; i < len(items); i++ {
			start, end := items[i-1].Start, items[i].Start
			for len(ahead) > 0 && ahead[0].end < start {
				ahead = ahead[1:]
			}
			switch last := len(all) - 1; {
			case len(ahead) > 0 && ahead[0].start <= end:
			case last >= len(sorted) && all[last].end == start:
				all[last].end = end
			default:
				all = append(all, splice{start, end, ""})
			}
		}
	}
	slices.SortStableFunc(all, byStart)
	d.abridged = spliced(d.text, all)
}

func (d *draft) root() *document.Node {
	if d.parsed == nil && d.err == nil {
		d.parsed, d.err = document.ParseTOML(d.text)
	}
	return d.parsed
}

func (d *draft) newline() string {
	if first, _, _ := strings.Cut(d.text, "\n"); strings.HasSuffix(first, "\r") {
		return "\r\n"
	}
	return "\n"
}

// lines returns a splice that adds whole lines at offset, which is a line's start or the file's end.
func (d *draft) lines(offset int, lines []string) splice {
	if offset > 0 && d.text[offset-1] != '\n' {
		lines = slices.Insert(lines, 0, "")
	}
	return splice{offset, offset, strings.Join(lines, d.newline()) + d.newline()}
}

// element is a value to add to an array, as TOML spells it.
type element = Entry[string]

func elementLines(indent string, elements []element) []string {
	lines := make([]string, len(elements))
	for i, e := range elements {
		if lines[i] = indent + e.Value + ","; e.Comment != "" {
			lines[i] += " " + commentLine(e.Comment)
		}
	}
	return lines
}

// insertion adds last items: on lines of their own if the closing bracket has one, or if they have comments.
func (d *draft) insertion(array *document.Node, elements []element) []splice {
	bracket := array.End - 1
	lineStart, hasOwnLine := d.indentation(bracket)
	var last *document.Node
	if len(array.Children) > 0 {
		last = array.Children[len(array.Children)-1]
	}
	if !hasOwnLine && !slices.ContainsFunc(elements, func(e element) bool { return e.Comment != "" }) {
		values := make([]string, len(elements))
		for i, e := range elements {
			values[i] = e.Value
		}
		if last == nil {
			return []splice{{bracket, bracket, strings.Join(values, ", ")}}
		}
		return []splice{{last.End, last.End, ", " + strings.Join(values, ", ")}}
	}
	var splices []splice
	indent := "  "
	if last != nil {
		if start, isFirst := d.indentation(last.Start); isFirst {
			indent = d.text[start:last.Start]
		}
		if d.commaAfter(last) < 0 {
			splices = append(splices, splice{last.End, last.End, ","})
		}
	}
	return append(splices, d.lines(lineStart, elementLines(indent, elements)))
}

// removals takes the unwanted items out of an array.
func (d *draft) removals(array *document.Node, unwanted map[*document.Node]bool) (splices []splice) {
	keptLine := 0
	for _, item := range array.Items() {
		if !unwanted[item] {
			keptLine = item.Line
		} else if splices = append(splices, d.removal(item)...); item.Line != keptLine {
			splices = append(splices, d.disown(item)...)
		}
	}
	return splices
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
