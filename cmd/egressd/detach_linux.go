package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/slice"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

func init() { register(newDetachCommand) }

func newDetachCommand() *cobra.Command {
	var guard guardFlag
	var all bool
	cmd := &cobra.Command{
		Use:   "detach",
		Short: "Remove a guard, and end its daemon",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := mayChange(); err != nil {
				return err
			}
			if all {
				return detachAll(cmd)
			}
			entry, err := guard.find()
			if err != nil {
				return err
			}
			return detach(cmd, entry)
		},
	}
	guard.add(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "remove every guard but those of commands that are still running")
	cmd.MarkFlagsMutuallyExclusive("cgroup", "all")
	return cmd
}

func isRunning(entry registry.Entry) bool {
	group, err := cgroup.Resolve(entry.Name)
	if err != nil || !entry.IsRun() {
		return false
	}
	pids, err := group.Procs()
	return err != nil || len(pids) > 0
}

func detachAll(cmd *cobra.Command) (err error) {
	registry.SweepRuns()
	for _, entry := range slices.DeleteFunc(registry.All(), isRunning) {
		err = errors.Join(err, detach(cmd, entry))
	}
	return errors.Join(err, loader.RemoveRecycled())
}

func detach(cmd *cobra.Command, entry registry.Entry) error {
	if isRunning(entry) {
		return fmt.Errorf("%s is the guard of an `egressd run`: end its command instead", entry.Name)
	}
	if err := registry.Detach(entry); err != nil {
		return err
	}
	tell(cmd.ErrOrStderr(), "%s is no longer guarded", entry.Name)
	group, err := cgroup.Resolve(entry.Name)
	if err != nil {
		return err
	}
	return slice.Release(group)
}
