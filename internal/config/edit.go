package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// Change is an edit to a policy file. Nil fields change nothing.
type Change struct {
	Add    *policy.Rule
	To     policy.List
	Forget *policy.Rule // from every list, before Add
	Mode   *policy.Mode
	Strict *bool
}

// Edit makes all of the changes to a policy file or none, creating it if need be, and reports
// which of them it had to make. It keeps comments, order, line endings, mode and owner, and
// follows a symbolic link. Readers see the old file or the new one, editors take turns, and a
// result that would not load is refused.
func Edit(path string, changes ...Change) (changed []bool, err error) {
	target, err := locate(path)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be edited: %w", path, err)
	}
	defer func() { _ = target.folder.Close() }()
	unlock, err := target.lock()
	if err != nil {
		return nil, fmt.Errorf("%s cannot be edited: %w", path, err)
	}
	defer unlock()
	before, info, err := target.read()
	if err != nil {
		return nil, fmt.Errorf("%s cannot be edited: %w", path, err)
	}
	after, changed, err := revise(path, before, changes)
	if err != nil || bytes.Equal(before, after) {
		return changed, err
	}
	if err := target.replace(after, info); err != nil {
		return nil, fmt.Errorf("%s is unchanged: %w", path, err)
	}
	return changed, nil
}

// revise returns a file's content after the changes, if that would load.
func revise(path string, before []byte, changes []Change) (after []byte, changed []bool, err error) {
	d, err := newDraft(path, before)
	if err != nil {
		return nil, nil, err
	}
	mark := before[:len(before)-len(d.text)] // the byte order mark, if there is one
	for _, c := range changes {
		text := d.text
		if err := c.apply(d); err != nil {
			return nil, nil, err
		}
		changed = append(changed, d.text != text)
	}
	after = append(bytes.Clone(mark), d.text...)
	if err := cmp.Or(faults(path, after), d.err); err != nil {
		// The lines to name are those of the file that the user can open.
		return nil, nil, fmt.Errorf("%s is unchanged, since it would not load:\n%w", path, cmp.Or(faults(path, before), err))
	}
	return after, changed, nil
}

func faults(path string, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return foreign.Read(parseOwn(path, data)).Err()
}

// parseOwn parses a file as Load would: only the managed file may lock the others.
func parseOwn(path string, data []byte) *foreign.File {
	file := foreign.Parse(path, data, nil)
	if path != ManagedPath {
		file.Scope = foreign.Project
	}
	return file
}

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
	return &draft{text: file.Text, root: file.Root}, nil
}

func (c Change) apply(d *draft) error {
	if c.Forget != nil {
		d.forget(*c.Forget)
	}
	if c.Mode != nil {
		d.set("mode", Quote(c.Mode.String()))
	}
	if c.Strict != nil {
		d.set("strict", strconv.FormatBool(*c.Strict))
	}
	if c.Add != nil {
		if err := checkWritable(*c.Add, c.To); err != nil {
			return err
		}
		d.add(c.To, *c.Add)
	}
	return nil
}

// checkWritable refuses a rule that would be read back as another one, or not at all.
func checkWritable(rule policy.Rule, list policy.List) error {
	if text := rule.String(); !utf8.ValidString(text) || !spells(text, text) {
		return fmt.Errorf("%q cannot be written in a policy file", text)
	}
	return rule.Validate(list)
}
