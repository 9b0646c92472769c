package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newUpgradeCommand) }

func newUpgradeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "upgrade",
		Short: "Have each running daemon start again from its replaced binary",
		Long: "Have each running daemon start again from its replaced binary, with the same policy.\n\n" +
			"Unlike a restart, this fails no lookup and keeps the connections that a daemon carries. If the\nnew binary cannot serve, the old daemon goes on. The packages run it for you.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := mayChange()
			if err != nil {
				return err
			}
			for _, guard := range registry.List() {
				if !guard.IsRun() {
					err = errors.Join(err, upgrade(cmd, guard))
				}
			}
			return err
		},
	}
}

func upgrade(cmd *cobra.Command, guard registry.Entry) error {
	err := daemon.Upgrade(guard)
	if err == nil {
		tell(cmd.ErrOrStderr(), "%s has a new daemon", guard.Name)
	} else if errors.Is(err, control.ErrNoDaemon) {
		return nil
	}
	return err
}
