package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() { register(newManualCommand) }

// newManualCommand writes roff itself. cobra/doc reads help as Markdown, which
// eats the stars of a rule such as *.example.com, and adds to every start-up.
func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write a man page for each command into DIR",
		Args:   cobra.ExactArgs(1),
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			for _, each := range append(documented(cmd.Root()), cmd.Root()) {
				if err := os.WriteFile(filepath.Join(args[0], pageName(each)+".1"), []byte(manPage(each)), 0o644); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

const manualEnd = `.SH FILES
.TP
.I /etc/egressd/policy.toml
The policy. docs/policy.md, in the documentation of the package, describes each key.
.TP
.I /etc/egressd/managed.toml
An optional policy that always applies.
.TP
.I /var/log/egressd/
The history of events.
.SH EXIT STATUS
0 is success, 1 a negative answer, and 2 bad usage, bad input or failure.
.B egressd run
exits with its command's status, or with 125, 126 and 127 as
.BR env (1)
does.
`

func documented(parent *cobra.Command) []*cobra.Command {
	var commands []*cobra.Command
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			commands = append(commands, cmd)
		}
	}
	return commands
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func manPage(cmd *cobra.Command) string {
	var page strings.Builder
	add := func(format string, texts ...string) {
		var escaped []any
		for _, text := range texts {
			escaped = append(escaped, roff(text))
		}
		fmt.Fprintf(&page, format, escaped...)
	}
	add(".TH %s 1 \"\" \"egressd %s\"\n", strings.ToUpper(pageName(cmd)), buildVersion())
	add(".SH NAME\n%s \\- %s\n", pageName(cmd), cmd.Short)
	usage := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		usage = cmd.CommandPath() + " COMMAND [flags]"
	}
	add(".SH SYNOPSIS\n%s\n.SH DESCRIPTION\n%s\n", usage, cmp.Or(cmd.Long, cmd.Short+"."))
	if cmd.HasAvailableLocalFlags() {
		add(".SH OPTIONS\n")
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if value, help := pflag.UnquoteUsage(flag); !flag.Hidden {
				add(".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", "--"+flag.Name, value, help)
			}
		})
	}
	if cmd.HasExample() {
		add(".SH EXAMPLES\n.nf\n%s\n.fi\n", cmd.Example)
	}
	if cmd.HasParent() {
		add(".SH SEE ALSO\n.BR egressd (1)\n")
		return page.String()
	}
	add(".SH COMMANDS\n")
	for _, child := range documented(cmd) {
		add(".TP\n.BR %s (1)\n%s\n", pageName(child), child.Short)
	}
	return page.String() + manualEnd
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n.", "\n\\&.")

// roff keeps text from being read as requests or escapes, and keeps it fit to paste.
func roff(text string) string {
	return roffEscapes.Replace("\n" + text)[1:]
}
