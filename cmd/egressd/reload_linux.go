package main

import (
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
)

func init() { register(newReloadCommand) }

func newReloadCommand() *cobra.Command {
	var guard guardFlag
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Read the policy files again, and print what changed",
		Long:  "Read the policy files again, and print what changed. A bad file leaves the old policy in force.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return guard.change(cmd, control.Request{Op: control.OpReload})
		},
	}
	guard.add(cmd)
	return cmd
}
