package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// editor changes a policy file, and has every guard that uses it read it again.
type editor struct {
	guard guardFlag
	file  string
}

// fileUser is a running guard with the file that it uses.
type fileUser struct {
	guard registry.Entry
	file  control.PolicyFile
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
	unix.Umask(0o022) // a new policy folder is for everyone to read
	users := runningGuards(cmd)
	path, err := e.choose(users)
	if err != nil {
		return err
	}
	users = slices.DeleteFunc(users, func(user fileUser) bool { return !sameFile(user.file.Path, path) })
	if len(users) > 0 && !slices.ContainsFunc(users, func(user fileUser) bool { return !user.file.ReadOnce }) {
		return fmt.Errorf("%s is read only once, as others than root can change it: edit it and run the command again, or use `allow --for`", path)
	}
	if len(users) > 0 { // a rule that they would not read now must not wait in the file
		if err := config.CheckRootOnly(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is unchanged: %w", path, err)
		}
	}
	if err := checkManaged(path, changes); err != nil {
		return err
	}
	return editAndReload(cmd, path, changes, users)
}

func runningGuards(cmd *cobra.Command) []fileUser {
	var users []fileUser
	for _, guard := range registry.List() {
		reply, err := control.Call(guard, control.Request{Op: control.OpFile})
		if _, isStopped := errors.AsType[*control.StoppedError](err); isStopped {
			tell(cmd.ErrOrStderr(), "%v; it takes no edit until then, and needs `egressd reload` after", err)
		} else if err == nil {
			users = append(users, fileUser{guard, *reply.File})
		}
	}
	return users
}

// choose returns the file to edit. Several guards need no --cgroup if they all use one.
func (e *editor) choose(users []fileUser) (string, error) {
	if e.file != "" {
		return filepath.Abs(e.file)
	}
	if !e.guard.given && len(users) > 0 && len(users) == len(registry.List()) &&
		!slices.ContainsFunc(users, func(user fileUser) bool { return !sameFile(user.file.Path, users[0].file.Path) }) {
		return users[0].file.Path, nil
	}
	_, reply, err := e.guard.call(control.Request{Op: control.OpFile})
	switch {
	case errors.Is(err, errNoGuard) && !e.guard.given:
		return config.DefaultPath, nil
	case errors.Is(err, control.ErrNoDaemon):
		return "", fmt.Errorf("%w, or name the file with --policy", err)
	case err != nil:
		return "", err
	}
	return reply.File.Path, nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return a == b || firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// checkManaged refuses changes that the managed file forbids, or would override.
func checkManaged(path string, changes []config.Change) error {
	if _, err := os.Stat(config.ManagedPath); err != nil {
		return nil //nolint:nilerr // nothing is managed
	}
	sources := config.Sources{Files: []string{path}}
	if _, err := os.Stat(path); err != nil {
		sources.Files = nil // the edit will create it
	}
	loaded, err := config.Load(sources)
	if err != nil {
		return err
	}
	p, err := policy.New(loaded.Layers...)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err := managedObjection(p, change); err != nil {
			return err
		}
	}
	return nil
}

func managedObjection(p *policy.Policy, change config.Change) error {
	if widens(change, p) && p.MayWiden() != nil {
		return p.MayWiden()
	}
	if change.Mode != nil && *change.Mode != p.Mode.Value && p.Mode.Source.File == config.ManagedPath {
		return fmt.Errorf("%s sets the mode to %s, and wins over other files", p.Mode.Source, p.Mode.Value)
	}
	if change.Strict != nil && *change.Strict != p.Strict.Value && p.Strict.Source.File == config.ManagedPath {
		return fmt.Errorf("%s sets strict to %t, and wins over other files", p.Strict.Source, p.Strict.Value)
	}
	for _, rule := range slices.Concat(p.Rules[:]...) {
		if change.Forget != nil && rule.Source.File == config.ManagedPath && change.Forget.Same(rule) {
			return fmt.Errorf("%s has that rule, and only that file can drop it", rule.Source)
		}
	}
	return nil
}

func widens(change config.Change, p *policy.Policy) bool {
	if change.Forget != nil {
		return slices.ContainsFunc(p.Rules[policy.DenyList], change.Forget.Same)
	}
	return change.Add != nil && change.To != policy.DenyList ||
		change.Mode != nil && *change.Mode != policy.ModeLock ||
		change.Strict != nil && !*change.Strict
}

func editAndReload(cmd *cobra.Command, path string, changes []config.Change, users []fileUser) error {
	changed, err := config.Edit(path, changes...)
	if err != nil {
		return err
	}
	outcome := "unchanged"
	if slices.Contains(changed, true) {
		outcome = "updated"
	}
	if len(users) == 0 {
		outcome += "; no running guard uses it"
	}
	fmt.Fprintln(cmd.OutOrStdout(), printable.String(path+": "+outcome))
	for _, user := range users {
		err = errors.Join(err, reloadAfter(cmd, user.guard, changes, changed))
	}
	if err != nil {
		return err
	}
	for i, change := range changes {
		if !changed[i] && change.Forget != nil {
			tell(cmd.ErrOrStderr(), "no list has the rule %s; to refuse a host that a preset or a wider rule allows, use `egressd deny`", change.Forget)
			err = exitStatus(1)
		}
	}
	return err
}

// reloadAfter tells a guard of each change, and marks in changed those that it acted on.
func reloadAfter(cmd *cobra.Command, guard registry.Entry, changes []config.Change, changed []bool) error {
	var all control.Reply
	for i, change := range changes {
		request := control.Request{Op: control.OpReload, DropMode: change.Mode != nil}
		if change.Forget != nil {
			request.Rule = change.Forget.String()
		} else if change.Add != nil && change.To != policy.DenyList {
			request.Added = change.Add.String()
		}
		reply, err := control.Call(guard, request)
		if err != nil {
			return err
		}
		// The first reply also tells of what the other changes did to the file.
		changed[i] = changed[i] || slices.ContainsFunc(reply.Lines, func(line string) bool { return strings.Contains(line, " "+request.Rule) })
		all.Lines = append(all.Lines, reply.Lines...)
		all.Warnings = append(all.Warnings, slices.DeleteFunc(reply.Warnings, func(w string) bool { return slices.Contains(all.Warnings, w) })...)
	}
	printChanges(cmd, guard, all)
	return nil
}
