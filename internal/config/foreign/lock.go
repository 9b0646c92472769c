package foreign

import (
	"fmt"

	"github.com/egressd/egressd/policy"
)

// lock is a setting that, if it is present, shuts out the allow lists of some files.
type lock struct {
	setting
	// spares is Managed if only the managed files count, and User if the user's count too.
	spares Scope
}

func (s setting) ifTrue() setting {
	if !s.IsTrue() {
		return setting{}
	}
	return s
}

func (f *File) isShutOutBy(lock lock) bool {
	return lock.Node != nil && f.Scope != Managed && f.Scope != lock.spares
}

// unlessLocked returns a file's allow rules, unless a lock shuts the file out.
func (l *List) unlessLocked(f *File, rules []policy.Rule, locks ...lock) []policy.Rule {
	for _, lock := range locks {
		if f.isShutOutBy(lock) {
			l.shutOut(Section{Rules: rules}, fmt.Sprintf("%s is set at %s", lock.Key, lock.file.at(lock.Node)))
			return nil
		}
	}
	return rules
}
