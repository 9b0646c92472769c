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
		Example:       "  egressd run --preset claude -- claude",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, construct := range commands {
		root.AddCommand(construct())
	}
	groupByTask(root)
	return root
}

// tasks orders the help. A command that none lists is shown last, under "Additional Commands".
var tasks = []struct {
	title    string
	commands []string
}{
	{"Run an agent:", []string{"init", "run", "trust"}},
	{"See what it does:", []string{"status", "tail", "report", "why", "explain"}},
	{"Change where it may connect:", []string{"allow", "deny", "exempt", "forget", "suggest", "ask", "pause", "resume", "reload"}},
	{"Choose what happens to everything else:", []string{"lock", "watch", "audit", "off", "strict"}},
	{"Guard services and containers:", []string{"attach", "detach", "env", "upgrade", "doctor"}},
	{"Work with lists:", []string{"presets", "check", "import", "export"}},
}

// groupByTask skips the commands, and the tasks, that this platform lacks.
func groupByTask(root *cobra.Command) {
	cobra.EnableCommandSorting = false
	for _, task := range tasks {
		for _, name := range task.commands {
			cmd, _, err := root.Find([]string{name})
			if err != nil {
				continue
			}
			if !root.ContainsGroup(task.title) {
				root.AddGroup(&cobra.Group{ID: task.title, Title: task.title})
			}
			cmd.GroupID = task.title
			root.RemoveCommand(cmd)
			root.AddCommand(cmd) // the help lists commands in the order of their adding
		}
	}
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
