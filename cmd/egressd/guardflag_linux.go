package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/internal/registry"
)

var errNoGuard = errors.New("no guard")

// guardFlag is --cgroup, for the commands that act on a guard.
type guardFlag struct {
	spec  string
	given bool
}

func (f *guardFlag) add(cmd *cobra.Command) {
	cmd.Flags().Var(f, "cgroup", "the `guard`: a run's name, a systemd unit such as agent.slice, or a cgroup's path")
	_ = cmd.RegisterFlagCompletionFunc("cgroup", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return namesOf(registry.Visible(os.Geteuid())), cobra.ShellCompDirectiveNoFileComp
	})
}

func (f *guardFlag) String() string { return f.spec }
func (f *guardFlag) Type() string   { return "string" }

// Set refuses a repeat. sudoers compares arguments as one string, so a second --cgroup could undo
// a first that was written to match the rule.
func (f *guardFlag) Set(spec string) error {
	switch {
	case f.given:
		return errors.New("it was given twice")
	case strings.TrimSpace(spec) == "":
		return errors.New("it is empty")
	}
	f.spec, f.given = spec, true
	return nil
}

// named returns the cgroup that the flag names, whether or not it has a guard.
func (f *guardFlag) named() (registry.Entry, error) {
	group, err := cgroup.Resolve(f.spec)
	return registry.Entry{Name: group.Name}, err
}

// all returns every guard that the caller may see, or those that the flag names. A guarded cgroup
// goes before a run of the same name, and the caller's own run before another user's.
func (f *guardFlag) all() ([]registry.Entry, error) {
	guards := registry.Visible(os.Geteuid())
	if !f.given {
		return guards, nil
	}
	entry, err := f.named()
	if err == nil && slices.Contains(registry.All(), entry) {
		if entry.IsRun() && !maySteer(entry) {
			return nil, fmt.Errorf("%s is another user's run", entry.Name)
		}
		return []registry.Entry{entry}, nil
	}
	guards = keep(guards, func(guard registry.Entry) bool { return guard.DisplayName() == strings.TrimSpace(f.spec) })
	if len(guards) > 0 {
		return prefer(guards, isOwnRun), nil
	}
	switch {
	case err != nil:
		return nil, err
	case !strings.ContainsAny(entry.Name, "./"): // more likely an ended run, or a container, than a cgroup
		return nil, fmt.Errorf("%w that is running is named %s: `egressd status` lists them", errNoGuard, entry.Name)
	}
	return nil, fmt.Errorf("%s has %w: `egressd status` lists the guards, and `%s` starts one", entry.Name, errNoGuard, entry.Restart())
}

// find returns the guard that the flag names or, without the flag, the only one.
func (f *guardFlag) find() (registry.Entry, error) { return f.only(f.all()) }

func (f *guardFlag) only(guards []registry.Entry, err error) (registry.Entry, error) {
	switch {
	case err != nil:
		entry, _ := f.named() // its history may outlive it
		return entry, err
	case len(guards) == 0:
		return registry.Entry{}, fmt.Errorf("there is %w: start one with `egressd run -- COMMAND`, or `%s`",
			errNoGuard, registry.Entry{Name: membersSlice}.Restart())
	case len(guards) > 1:
		return registry.Entry{}, fmt.Errorf("there are several guards, so name one with --cgroup: %s", strings.Join(namesOf(guards), ", "))
	}
	return guards[0], nil
}

// findToSteer is find for a change that does not last. Of several guards it takes the only one
// that the caller may steer, or else the caller's only run in this folder.
func (f *guardFlag) findToSteer() (registry.Entry, error) {
	guards, err := f.all()
	return f.only(prefer(prefer(guards, maySteer), isOwnRunHere), err)
}

func isOwnRun(guard registry.Entry) bool { return guard.IsOwnedBy(callerUID()) }

func isOwnRunHere(guard registry.Entry) bool {
	owner, _ := guard.Owner()
	dir, _ := unix.Getwd()
	return isOwnRun(guard) && owner.Folder == dir
}

// maySteer only helps to choose a guard. It is the daemon that decides.
func maySteer(guard registry.Entry) bool { return os.Geteuid() == 0 || isOwnRun(guard) }

func keep(guards []registry.Entry, wanted func(registry.Entry) bool) []registry.Entry {
	return slices.DeleteFunc(slices.Clone(guards), func(guard registry.Entry) bool { return !wanted(guard) })
}

// prefer is keep, unless that would leave none.
func prefer(guards []registry.Entry, wanted func(registry.Entry) bool) []registry.Entry {
	if kept := keep(guards, wanted); len(kept) > 0 {
		return kept
	}
	return guards
}

// change sends a request that changes the guard, and prints what it changed.
func (f *guardFlag) change(cmd *cobra.Command, request control.Request) error {
	if err := checkOutsideGuards(); err != nil {
		return err
	}
	guard, err := f.findToSteer()
	if err != nil {
		return err
	}
	return changeGuard(cmd, guard, request)
}

func changeGuard(cmd *cobra.Command, guard registry.Entry, request control.Request) error {
	request.By = author()
	reply, err := guard.Insist(request)
	if err != nil {
		return err
	}
	printChanges(cmd, guard, reply)
	return nil
}

func printChanges(cmd *cobra.Command, guard registry.Entry, reply control.Reply) {
	tellAll(cmd.ErrOrStderr(), reply.Warnings)
	if len(reply.Lines) == 0 {
		reply.Lines = []string{"no change"}
	}
	for _, line := range reply.Lines {
		fmt.Fprintln(cmd.OutOrStdout(), printable.String(guard.DisplayName()+": "+line))
	}
}

// author is the user behind sudo, for the record of a change, or "".
func author() string { return os.Getenv("SUDO_USER") }

func mayChange() error { return registry.MayChange(os.Getpid(), os.Geteuid()) }

func needRoot(cmd *cobra.Command) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("`%s` needs root to load its programs into the kernel: run it with sudo", cmd.CommandPath())
	}
	return nil
}

// namesOf returns the words by which --cgroup takes the guards. Another user's run goes by its
// cgroup, since each user has names of their own.
func namesOf(guards []registry.Entry) []string {
	names := make([]string, len(guards))
	for i, guard := range guards {
		if names[i] = guard.Name; isOwnRun(guard) {
			names[i] = guard.DisplayName()
		}
	}
	return names
}
