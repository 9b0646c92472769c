// Package foreign reads egressd's policy files and other tools' allowlists, keeping each
// tool's own meaning, and writes a policy for other tools.
package foreign

import (
	"fmt"
	"slices"
	"strings"
)

// Format is one tool's way to write a list.
type Format interface {
	// Name is the word that --format takes.
	Name() string
	// listPlace tells a person where the format keeps its hosts.
	listPlace() string
	// recognises reports whether a parsed file has this format's keys.
	recognises(f *File) bool
	// read adds what the files say, merged as the tool would merge them. They come in order of
	// precedence, highest first.
	read(files []*File, into *List)
}

// The formats of JSON, TOML and YAML files, in the order in which they are tried, and those of
// text lists, which only a name tells apart.
var (
	keyedFormats = []Format{codex{}, Native, node9{}, cilium{}, claude{}, srt{}, bullfrog, hardenRunner}
	textFormats  = []Format{plain, squid, copilot}
)

// HasOurRules reports whether a format's entries are egressd's own rules.
func HasOurRules(format Format) bool { return format == Native || format == plain }

// Names returns the words that --format takes.
func Names() []string {
	var names []string
	for _, format := range slices.Concat(keyedFormats, textFormats) {
		names = append(names, format.Name())
	}
	slices.Sort(names)
	return names
}

// Named returns the format of that name, and nil for "", which asks for detection.
func Named(name string) (Format, error) {
	for _, format := range slices.Concat(keyedFormats, textFormats) {
		if strings.EqualFold(name, format.Name()) {
			return format, nil
		}
	}
	if name != "" {
		return nil, fmt.Errorf("unknown format %q: use one of %s", name, strings.Join(Names(), ", "))
	}
	return nil, nil
}

// Read merges files. Those of one format merge as their tool would merge them, and the lists
// of different tools are joined.
func Read(files ...*File) *List {
	list := &List{}
	byFormat := map[Format][]*File{}
	for _, f := range files {
		if f.Fault != nil {
			list.Remarks = append(list.Remarks, *f.Fault)
		} else {
			byFormat[f.Format] = append(byFormat[f.Format], f)
		}
	}
	for _, f := range files {
		group := byFormat[f.Format]
		if delete(byFormat, f.Format); len(group) > 0 {
			slices.SortStableFunc(group, byPrecedence)
			f.Format.read(group, list)
		}
	}
	slices.SortStableFunc(list.Remarks, Remark.Compare)
	return list
}
