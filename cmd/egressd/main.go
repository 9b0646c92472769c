// Command egressd decides where an AI coding agent may connect.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"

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
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(usageError)
	for _, construct := range commands {
		root.AddCommand(construct())
	}
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

func execute(root *cobra.Command) int {
	err := root.Execute()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	tell(root.ErrOrStderr(), "%v", err)
	return exitFailure
}

// tell writes a message in egressd's own voice.
func tell(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, "egressd:", printable.Lines(fmt.Sprintf(format, args...)))
}
