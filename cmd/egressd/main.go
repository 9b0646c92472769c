// Command egressd decides where an AI coding agent may connect.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/printable"
)

// exitStatus ends a command with that status and no message: 1 is a negative answer.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

const exitFailure = 2

// commands holds what each command's file registered. Those that need Linux exist only there.
var commands []func() *cobra.Command

func register(constructors ...func() *cobra.Command) { commands = append(commands, constructors...) }

func main() {
	runStage()
	os.Exit(execute(newRootCommand()))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "egressd",
		Short:         "Decide where an AI coding agent may connect",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, construct := range commands {
		root.AddCommand(construct())
	}
	return root
}

// usageError adds to a mistake in the command line how the command is used.
func usageError(cmd *cobra.Command, err error) error {
	message := strings.TrimSpace(strings.ReplaceAll(err.Error(), "\t", "  "))
	if !cmd.HasParent() {
		return fmt.Errorf("%s\n`egressd --help` lists the commands", message)
	}
	return fmt.Errorf("%s\nusage: %s; see `%s --help`", message, cmd.UseLine(), cmd.CommandPath())
}

func execute(root *cobra.Command) int {
	// cobra checks a command's words before this hook, but its groups of flags after.
	var understood bool
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if !understood {
		err = usageError(cmd, err)
	}
	tell(root.ErrOrStderr(), "%v", err)
	return exitFailure
}

// tell writes a message in egressd's own voice.
func tell(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, "egressd:", printable.Lines(fmt.Sprintf(format, args...)))
}
