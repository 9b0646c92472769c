package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/loader"
)

func init() { register(newStatusCommand) }

func newStatusCommand() *cobra.Command {
	var guard guardFlag
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a guard enforces, and where each setting came from",
		Long:  "Show what a guard enforces, and where each setting came from.\n\nThe exit status is 0 only if the hooks are on the live cgroup and the daemon is ready.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := readStatus(&guard)
			if err != nil {
				return err
			}
			err = printStatus(cmd.OutOrStdout(), status, asJSON)
			if err == nil && (!status.Enforcing || !status.Ready) {
				return exitStatus(1)
			}
			return err
		},
	}
	guard.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func printStatus(w io.Writer, status *control.Status, asJSON bool) error {
	if !asJSON {
		_, err := fmt.Fprint(w, status.Text())
		return err
	}
	if status.IsUnknown() {
		return json.NewEncoder(w).Encode(map[string]any{"cgroup": status.Cgroup, "enforcing": false, "ready": false, "warnings": status.Warnings})
	}
	return json.NewEncoder(w).Encode(status)
}

func readStatus(guard *guardFlag) (*control.Status, error) {
	entry, reply, err := guard.call(control.Request{Op: control.OpStatus})
	stopped, isStopped := errors.AsType[*control.StoppedError](err)
	if (isStopped || errors.Is(err, control.ErrNoDaemon)) && os.Geteuid() == 0 {
		if reply.Status, err = daemon.Inspect(entry.Name); err == nil && isStopped {
			reply.Status.Stopped = true
			reply.Status.Warnings = append(reply.Status.Warnings, stopped.Error())
		}
	}
	if err != nil && isStopped || errors.Is(err, errNoGuard) || errors.Is(err, loader.ErrNotPinned) || errors.Is(err, control.ErrNoDaemon) {
		return &control.Status{Cgroup: entry.Name, Warnings: []string{err.Error()}}, nil
	}
	return reply.Status, err
}
