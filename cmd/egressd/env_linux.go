package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newEnvCommand) }

func newEnvCommand() *cobra.Command {
	var which guardFlag
	var folderOnly bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that a service or a container needs under inspection",
		Long: "Print NAME=value lines that make programs trust a guard's certificate authority and hold its\n" +
			"secrets' placeholders. No real value is printed. `egressd run` sets the same by itself.",
		Example: "  sudo egressd env --cgroup agent.slice > agent.env",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			entry, err := which.find()
			if err != nil {
				return err
			}
			if folderOnly {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), guard.TrustFolder(entry))
				return err
			}
			return printEnvironment(cmd, entry)
		},
	}
	which.add(cmd)
	cmd.Flags().BoolVar(&folderOnly, "folder", false, "print the folder that the variables name, which a container must mount")
	return cmd
}

func printEnvironment(cmd *cobra.Command, entry registry.Entry) error {
	if entry.IsRun() {
		return errors.New("that is the guard of an `egressd run`, whose command has the variables already")
	}
	t, err := guard.ReadTrust(entry)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("reading a guard's variables needs root, or the group %s", registry.ReadersGroup)
	} else if err != nil {
		return err
	}
	if t.Root == nil {
		tell(cmd.ErrOrStderr(), "%s inspects nothing, so its programs need no variables", entry.Name)
	}
	setup, err := t.Portable(guard.TrustFolder(entry), nil)
	for _, variable := range setup.Environ {
		fmt.Fprintln(cmd.OutOrStdout(), variable)
	}
	return err
}
