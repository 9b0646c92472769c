package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

// editor changes a policy file, and puts the change in force on every guard that uses it.
type editor struct {
	guard guardFlag
	file  string
}

func (e *editor) add(cmd *cobra.Command) {
	e.guard.add(cmd)
	cmd.Flags().StringVar(&e.file, "policy", "", "edit this `file` (default: the guard's, else "+config.DefaultPath+")")
	cmd.MarkFlagsMutuallyExclusive("cgroup", "policy")
}

func (e *editor) apply(cmd *cobra.Command, changes ...config.Change) error {
	if err := mayChange(); err != nil {
		return err
	}
	putOffCollection()
	unix.Umask(0o022) // a new policy folder is for everyone to read
	path, err := e.choose()
	if err != nil {
		return err
	}
	if err := checkManaged(path, changes); err != nil {
		return err
	}
	edited, err := guard.EditFile(path, changes, author())
	if err != nil {
		return err
	}
	outcome := "unchanged"
	if edited.FileChanged {
		outcome = "updated"
	}
	if len(edited.Guards) == 0 {
		outcome += "; no running guard uses it"
	}
	fmt.Fprintln(cmd.OutOrStdout(), printable.String(path+": "+outcome))
	for _, applied := range edited.Guards {
		printChanges(cmd, applied.Entry, applied.Reply)
	}
	for _, rule := range edited.NotFound {
		tell(cmd.ErrOrStderr(), "no list has the rule %s; to refuse a host that a preset or a wider rule allows, use `egressd deny`", rule)
		err = exitStatus(1)
	}
	return err
}

// choose returns the file to edit. Several guards need no --cgroup if they all use one.
func (e *editor) choose() (string, error) {
	if e.file != "" {
		return filepath.Abs(e.file)
	}
	entry, findErr := e.guard.find()
	candidates := []registry.Entry{entry}
	switch {
	case findErr == nil:
	case e.guard.given:
		return "", findErr
	case errors.Is(findErr, errNoGuard):
		return config.DefaultPath, nil
	default:
		candidates = registry.List()
	}
	// Another user must not be able to steer root's edit away from the machine's policy.
	if !e.guard.given {
		candidates = keep(candidates, func(entry registry.Entry) bool { return !entry.IsRun() || isOwnRun(entry) })
	}
	var paths []string
	for _, candidate := range candidates {
		files, err := guard.FilesOf(candidate)
		if err != nil {
			return "", err
		}
		if files != nil && !slices.ContainsFunc(paths, func(path string) bool { return guard.SameFile(path, files.Path) }) {
			paths = append(paths, files.Path)
		}
	}
	switch {
	case len(paths) == 1:
		return paths[0], nil
	case len(candidates) == 0:
		return config.DefaultPath, nil
	case findErr != nil:
		return "", findErr
	default:
		return "", fmt.Errorf("%s uses no policy file now: start its daemon with `%s`, or name the file with --policy", entry, entry.Restart())
	}
}
