//go:build linux

package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// Edited is the result of EditFile.
type Edited struct {
	FileChanged bool
	Guards      []Applied
	// NotFound holds the rules to forget that neither the file nor any guard had.
	NotFound []string
}

// Applied is what an edit did on one guard.
type Applied struct {
	Entry registry.Entry
	Reply control.Reply

	err  error
	undo func() error // nil if the guard took nothing
}

// EditFile changes a policy file, and puts it in force on every guard that uses it, whether that
// has a daemon or not. If one of them cannot take it, the file and the others are as they were,
// unless that one is a member's run: a member must not be able to hold back root's edit.
// It runs in the command's process, which must be root's.
func EditFile(path string, changes []config.Change, by string) (edited Edited, _ error) {
	file, err := config.Begin(path)
	if err != nil {
		return edited, err
	}
	defer file.Close()
	changed, err := file.Apply(changes...)
	if err != nil {
		return edited, err
	}
	// The guards are listed only now: a daemon that is not on the list yet will read the new content.
	request := control.Request{Op: control.OpReload, Edits: describeEdits(changes), By: by}
	edited.Guards = onEachUser(path, func(entry registry.Entry) Applied { return reload(entry, request) })
	var missed error
	for _, applied := range edited.Guards {
		if owner, _ := applied.Entry.Owner(); owner.IsMember && applied.err != nil {
			missed = errors.Join(missed, fmt.Errorf("%s, a run of user %d, did not take it: %w", applied.Entry, owner.UID, applied.err))
		} else {
			err = errors.Join(err, applied.err)
		}
	}
	if err != nil {
		if undoErr := errors.Join(file.Rollback(), undo(path, edited.Guards, by)); undoErr != nil {
			return edited, errors.Join(err, undoErr)
		}
		return edited, fmt.Errorf("%w\n%s is unchanged, and so is every guard", err, path)
	}
	if missed != nil {
		return edited, fmt.Errorf("the edit is in %s, and in force on every other guard that uses it, but:\n%w", path, missed)
	}
	edited.FileChanged = slices.Contains(changed, true)
	for i, change := range changes {
		hadIt := func(applied Applied) bool { return slices.Contains(applied.Reply.Forgotten, change.Forget.String()) }
		if change.Forget != nil && !changed[i] && !slices.ContainsFunc(edited.Guards, hadIt) {
			edited.NotFound = append(edited.NotFound, change.Forget.String())
		}
	}
	return edited, nil
}

func describeEdits(changes []config.Change) *control.Edits {
	var edits control.Edits
	for _, change := range changes {
		edits.Mode = edits.Mode || change.Mode != nil
		if change.Forget != nil {
			edits.Forget = append(edits.Forget, change.Forget.String())
		} else if change.Add != nil && change.To != policy.DenyList {
			edits.Opened = append(edits.Opened, change.Add.String())
		}
	}
	return &edits
}

// onEachUser calls act for the guards that use a file, all at once so that none waits for another.
func onEachUser(path string, act func(registry.Entry) Applied) []Applied {
	entries := slices.DeleteFunc(registry.All(), func(e registry.Entry) bool { return e.IsRun() && !e.HasDaemon() })
	results := make([]Applied, len(entries))
	var acting sync.WaitGroup
	for i, entry := range entries {
		acting.Go(func() {
			if uses, err := usesFile(entry, path); err != nil {
				results[i] = Applied{Entry: entry, err: err}
			} else if uses {
				results[i] = act(entry)
			}
		})
	}
	acting.Wait()
	return slices.DeleteFunc(results, func(applied Applied) bool { return applied.Entry == registry.Entry{} })
}

func usesFile(entry registry.Entry, path string) (bool, error) {
	files, err := FilesOf(entry)
	isPath := func(used string) bool { return SameFile(used, path) }
	if files != nil && isPath(config.ManagedPath) {
		return true, nil // every guard that reads files reads this one
	}
	if files == nil || !slices.ContainsFunc(append(files.Earlier, files.Path), isPath) {
		return false, err
	}
	owner, _ := entry.Owner()
	if files.ReadOnce || slices.ContainsFunc(slices.Collect(maps.Keys(owner.ReadOnce)), isPath) {
		return true, readOnceError(path)
	}
	if err := config.CheckRootOnly(path); !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	return true, nil
}

// FilesOf returns the files that a guard's policy comes from, or nil if there are none. It needs root.
func FilesOf(entry registry.Entry) (*control.PolicyFile, error) {
	reply, err := entry.Insist(control.Request{Op: control.OpFile})
	if errors.Is(err, control.ErrNoDaemon) {
		return savedFiles(entry)
	}
	return reply.File, err
}

// SameFile reports whether two paths name one file.
func SameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return a == b || firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// reload has a guard read its files again, through its daemon if it has one.
func reload(entry registry.Entry, request control.Request) Applied {
	a := Applied{Entry: entry, err: registry.ErrHasDaemon}
	for errors.Is(a.err, registry.ErrHasDaemon) { // one may start or end at any moment
		if a.Reply, a.err = entry.Insist(request); errors.Is(a.err, control.ErrNoDaemon) && entry.IsRun() {
			return Applied{} // its command has ended
		} else if errors.Is(a.err, control.ErrNoDaemon) {
			a.Reply, a.undo, a.err = reloadWithoutDaemon(entry, request)
			continue
		}
		revision := a.Reply.Revision
		a.undo = func() error {
			return reload(entry, control.Request{Op: control.OpReload, Undo: revision, By: request.By}).err
		}
		if edits := request.Edits; a.err == nil && revision == 0 && edits != nil && (edits.Mode || edits.Forget != nil) {
			a.err = fmt.Errorf("the daemon of %s is older than this command: run `egressd upgrade`, or end that `run`", entry)
		}
	}
	return a
}

// undo comes after the file has been put back. It also reaches a daemon that has started since the edit.
func undo(path string, edited []Applied, by string) (err error) {
	for _, undone := range onEachUser(path, func(entry registry.Entry) Applied {
		i := slices.IndexFunc(edited, func(applied Applied) bool { return applied.Entry == entry })
		if i < 0 || edited[i].undo == nil {
			return reload(entry, control.Request{Op: control.OpReload, By: by})
		}
		return Applied{Entry: entry, err: edited[i].undo()}
	}) {
		// A guard that could not take the edit has the old policy, whether or not it can reload.
		tookIt := func(applied Applied) bool { return applied.Entry == undone.Entry && applied.err == nil }
		if undone.err != nil && slices.ContainsFunc(edited, tookIt) {
			err = errors.Join(err, fmt.Errorf("%s keeps the edit until it is reloaded: %w", undone.Entry, undone.err))
		}
	}
	return err
}
