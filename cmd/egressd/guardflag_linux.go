package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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
	cmd.Flags().Var(f, "cgroup", "the `cgroup`: a systemd unit such as agent.slice, or a path")
	_ = cmd.RegisterFlagCompletionFunc("cgroup", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return namesOf(registry.List()), cobra.ShellCompDirectiveNoFileComp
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

// named returns the entry that the flag names, whether or not that guard exists.
func (f *guardFlag) named() (registry.Entry, error) {
	group, err := cgroup.Resolve(f.spec)
	return registry.Entry{Name: group.Name}, err
}

// find returns the guard that the flag names or, without the flag, the only one.
func (f *guardFlag) find() (registry.Entry, error) {
	if f.given {
		entry, err := f.named()
		if err == nil && !slices.Contains(registry.All(), entry) {
			err = fmt.Errorf("%s has %w: start one with `sudo egressd attach --cgroup %[1]s`", entry.Name, errNoGuard)
		}
		return entry, err
	}
	switch guards := registry.List(); len(guards) {
	case 0:
		return registry.Entry{}, fmt.Errorf("there is %w: start one with `sudo egressd attach --cgroup agent.slice`", errNoGuard)
	case 1:
		return guards[0], nil
	default:
		return registry.Entry{}, fmt.Errorf("there are several guards, so name one with --cgroup: %s", strings.Join(namesOf(guards), ", "))
	}
}

// call sends a request to the guard's daemon.
func (f *guardFlag) call(request control.Request) (registry.Entry, control.Reply, error) {
	guard, err := f.find()
	if err != nil {
		return guard, control.Reply{}, err
	}
	reply, err := control.Call(guard, request)
	return guard, reply, err
}

// change sends a request that changes the guard, and prints what it changed.
func (f *guardFlag) change(cmd *cobra.Command, request control.Request) error {
	if err := mayChange(); err != nil {
		return err
	}
	guard, reply, err := f.call(request)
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
		fmt.Fprintln(cmd.OutOrStdout(), printable.String(guard.Name+": "+line))
	}
}

func mayChange() error { return registry.MayChange(os.Getpid(), os.Geteuid()) }

func needRoot(cmd *cobra.Command) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("`%s` needs root to load its programs into the kernel: run it with sudo", cmd.CommandPath())
	}
	return nil
}

func namesOf(guards []registry.Entry) []string {
	names := make([]string, len(guards))
	for i, guard := range guards {
		names[i] = guard.Name
	}
	return names
}
