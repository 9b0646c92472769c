package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newReloadCommand) }

func newReloadCommand() *cobra.Command {
	var guard guardFlag
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Read the policy files again, and print what changed",
		Long: "Read the policy files again, and print what changed. A bad file leaves the old policy in force.\n\n" +
			"Without --cgroup, it reloads every guard that you may change.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return reloadGuards(cmd, &guard) },
	}
	guard.add(cmd)
	return cmd
}

func reloadGuards(cmd *cobra.Command, flag *guardFlag) error {
	if err := checkOutsideGuards(); err != nil {
		return err
	}
	request := control.Request{Op: control.OpReload}
	guards, err := flag.all()
	if guards = keep(keep(guards, maySteer), rereadsPolicy); flag.given || len(guards) == 0 {
		return flag.change(cmd, request) // with none to reload, this says why
	}
	for _, guard := range guards {
		err = errors.Join(err, changeGuard(cmd, guard, request))
	}
	return err
}

// rereadsPolicy is false for a run whose files the agent could have changed.
func rereadsPolicy(guard registry.Entry) bool {
	reply, err := control.Call(guard, control.Request{Op: control.OpFile})
	return err != nil || !reply.File.ReadOnce
}
