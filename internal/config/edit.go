package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// Change is an edit to a policy file. Zero fields change nothing.
type Change struct {
	Add    *policy.Rule
	To     policy.List
	Forget *policy.Rule // from every list, before Add
	Preset string       // to add
	Listen *policy.PortRange
	Repo   policy.Repo // to add
	// Comment stands beside what Add, Preset, Listen or Repo adds. With none of those, it is a line of
	// its own at the end of the file, unless the file has that line already.
	Comment         string
	Mode            *policy.Mode
	Strict, Inspect *bool
}

// Revise returns the content of a policy file after all of the changes, and reports which of them
// it had to make. It keeps comments, order and line endings, and refuses a result that would not
// load. Its time is in proportion to the file plus the changes.
func Revise(path string, before []byte, changes ...Change) (after []byte, changed []bool, err error) {
	d, err := newDraft(path, before)
	if err != nil {
		return nil, nil, err
	}
	mark := before[:len(before)-len(d.text)] // the byte order mark, if there is one
	p := newPlan(d, changes)
	for _, c := range changes {
		if c.Add != nil {
			if err := checkWritable(*c.Add, c.To); err != nil {
				return nil, nil, err
			}
		}
		changed = append(changed, p.take(c))
	}
	p.carryOut()
	if err := cmp.Or(d.err, faults(foreign.Parse(path, []byte(d.abridged), foreign.Native))); err != nil {
		// The lines to name are those of the file that the user can open.
		return nil, nil, fmt.Errorf("%s is unchanged, since it would not load:\n%w", path, cmp.Or(faults(foreign.Parse(path, before, foreign.Native)), err))
	}
	return append(slices.Clip(mark), d.text...), changed, nil
}

func faults(file *foreign.File) error { return readNative(file, file.Path == ManagedPath).Err() }

func newDraft(path string, data []byte) (*draft, error) {
	file := foreign.Parse(path, data, nil)
	switch {
	case len(data) == 0:
	case file.Fault != nil:
		return nil, errors.New(file.Fault.String())
	case file.Format != foreign.Native:
		return nil, fmt.Errorf("%s is in the format %s, which egressd does not edit; edit it by hand, or convert it with `egressd import`",
			path, file.Format.Name())
	case !utf8.Valid(data):
		return nil, fmt.Errorf("%s is not in UTF-8, so an edit would change its comments; save it as UTF-8", path)
	}
	return &draft{text: file.Text, parsed: file.Root}, nil
}

func checkWritable(rule policy.Rule, list policy.List) error {
	return cmp.Or(checkSpelling(rule), rule.Validate(list))
}
