package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/config/trust"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

// project is the egressd.toml that applies to one user in one folder.
type project struct {
	user   caller
	copies trust.Store
	// path is the nearest that has a trusted copy. With none, it is where the file is, or would be.
	path string
	// nearest is the nearest path that has either a file or a copy, or "".
	nearest string
}

// workingFolder asks the kernel. os.Getwd would go by $PWD, links and all.
func workingFolder() (string, error) {
	dir, err := unix.Getwd()
	if err != nil {
		return "", fmt.Errorf("the working directory is gone: change to another: %w", err)
	}
	return dir, nil
}

// findProject searches from dir upwards. An agent could shed its list by moving the project and
// leaving a link in its place, so where dir has no copy, the name that the user's shell has for
// dir is searched too.
func findProject(user caller, dir string) (project, error) {
	p := project{user: user, copies: trust.Of(user.uid())}
	trusted, err := p.copies.Trusted(dir)
	if typed := user.getenv("PWD"); trusted == "" && filepath.IsAbs(typed) && user.isLinkTo(typed, dir) {
		trusted, err = p.copies.Trusted(filepath.Clean(typed))
	}
	p.nearest = p.copies.Nearest(dir, user.readFile)
	p.path = cmp.Or(trusted, p.nearest, filepath.Join(dir, trust.FileName))
	return p, err
}

// projectHere returns the project of the working folder, whose source a run would add to the
// machine's policy.
func projectHere(cmd *cobra.Command) (project, error) {
	user, err := findCaller(cmd)
	if err != nil {
		return project{}, err
	}
	dir, err := workingFolder()
	if err != nil {
		return project{}, err
	}
	return findProject(user, dir)
}

func (c caller) isLinkTo(path, dir string) bool {
	var resolved string
	err := c.do(func() (err error) {
		resolved, err = filepath.EvalSymlinks(path)
		return err
	})
	return err == nil && resolved == dir
}

// source is the project's layer of a policy. It is read again at each reload.
func (p project) source() config.Copy {
	return config.Copy{Name: p.path, Read: func() ([]byte, error) { return p.copies.Copy(p.path) }}
}

// mismatches has a line for each file that says something other than what applies.
func (p project) mismatches() (lines []string) {
	for _, path := range slices.Compact([]string{cmp.Or(p.nearest, p.path), p.path}) {
		if line := p.copies.Mismatch(path, p.user.readFile); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// trust reads the file once, so that what it prints is what it keeps.
func (p project) trust(cmd *cobra.Command) error {
	content, err := p.user.readFile(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no %s: write one, or start one with `egressd trust --allow HOST`", p.path)
	} else if err != nil {
		return err
	}
	_, warnings, err := config.Parse(p.path, content, false)
	if err != nil {
		return fmt.Errorf("%w\n%s was not trusted", err, p.path)
	}
	var settings string
	err = p.copies.Update(p.path, func(earlier []byte) ([]byte, error) {
		settings = trust.Describe(earlier, content)
		return content, nil
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s: trusted\n%s", printable.String(p.path), settings)
	tellAll(cmd.ErrOrStderr(), warnings)
	return nil
}

// add makes the same changes to the file and to the copy. Nothing passes from one to the other,
// so whatever the agent has written in the file stays untrusted.
func (p project) add(cmd *cobra.Command, changes []config.Change) error {
	err := p.copies.Update(p.path, func(earlier []byte) ([]byte, error) {
		content, _, err := config.Revise(p.path, earlier, changes...)
		return content, err
	})
	if err != nil {
		return err
	}
	// The agent can make this edit fail, which must not keep a deny rule out of force.
	err = p.user.do(func() error {
		_, err := config.Edit(p.path, changes...)
		return err
	})
	if err != nil {
		return errors.Join(fmt.Errorf("the trusted copy has the rule, but the file does not: %w", err), p.reloadRuns(cmd))
	}
	fmt.Fprintln(cmd.OutOrStdout(), printable.String(p.path+": updated, and so is the trusted copy"))
	tellAll(cmd.ErrOrStderr(), p.mismatches())
	return nil
}

func (p project) forget(cmd *cobra.Command) error {
	err := p.copies.Forget(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		tell(cmd.ErrOrStderr(), "%s is not trusted, so there is no copy to drop", p.path)
		return exitStatus(1)
	} else if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), printable.String(p.path+": no longer trusted"))
	}
	return err
}

// reloadRuns puts the copy in force on the user's runs in this project. registry.List would leave out
// a run that is starting, which may have read the earlier copy.
func (p project) reloadRuns(cmd *cobra.Command) error {
	var problems []error
	for _, guard := range registry.All() {
		if owner, found := guard.Owner(); !found || owner.UID != p.user.uid() || owner.Project != p.path {
			continue
		}
		reply, err := guard.Insist(control.Request{Op: control.OpReload, By: author()})
		if errors.Is(err, control.ErrNoDaemon) {
			continue // its command has ended
		}
		if problems = append(problems, err); err == nil {
			printChanges(cmd, guard, reply)
		}
	}
	return errors.Join(problems...)
}

func hasTrustedCopy(owner registry.Owner) bool {
	_, err := trust.Of(owner.UID).Copy(owner.Project)
	return err == nil
}
