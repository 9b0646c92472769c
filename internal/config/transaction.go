package config

import (
	"bytes"
	"fmt"
	"io/fs"
)

// Transaction is an edit of a policy file that can be undone. It keeps other editors away from
// Begin to Close. Readers are never kept waiting, and see the old file or the new one.
type Transaction struct {
	path            string
	target          place
	unlock          func()
	before, current []byte
	info            fs.FileInfo // nil if there was no file
}

// Begin locks and reads a policy file, which need not exist. It follows a symbolic link.
func Begin(path string) (_ *Transaction, err error) {
	t := &Transaction{path: path, unlock: func() {}}
	if t.target, err = locate(path); err != nil {
		return nil, fmt.Errorf("%s cannot be edited: %w", path, err)
	}
	unlock, err := t.target.lock()
	if err == nil {
		t.unlock = unlock
		t.before, t.info, err = t.target.read()
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("%s cannot be edited: %w", path, err)
	}
	t.current = t.before
	return t, nil
}

// Apply writes the file as Revise changes it, keeping its mode and owner. After an error the
// file is as it was.
func (t *Transaction) Apply(changes ...Change) (changed []bool, err error) {
	after, changed, err := Revise(t.path, t.current, changes...)
	if err != nil || bytes.Equal(t.current, after) {
		return changed, err
	}
	if err := t.target.replace(after, t.info); err != nil {
		return nil, fmt.Errorf("%s is unchanged: %w", t.path, err)
	}
	t.current = after
	return changed, nil
}

// Rollback puts back what Begin found, or removes the file if there was none.
func (t *Transaction) Rollback() (err error) {
	switch {
	case bytes.Equal(t.current, t.before):
	case t.info == nil:
		err = t.target.folder.Remove(t.target.name)
	default:
		err = t.target.replace(t.before, t.info)
	}
	if err != nil {
		return fmt.Errorf("%s keeps the edit, which could not be undone: %w", t.path, err)
	}
	t.current = t.before
	return nil
}

// Close lets the next editor in. What Apply wrote stays, unless Rollback was called.
func (t *Transaction) Close() {
	t.unlock()
	_ = t.target.folder.Close()
}

// Edit makes all of the changes to a policy file or none, in a Transaction of their own.
func Edit(path string, changes ...Change) (changed []bool, err error) {
	t, err := Begin(path)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	return t.Apply(changes...)
}
