package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/why"
	"github.com/egressd/egressd/internal/printable"
)

func init() { register(newWhyCommand) }

func newWhyCommand() *cobra.Command {
	var hook string
	cmd := &cobra.Command{
		Use:   "why",
		Short: "From inside a guard, show what it refused and what would allow it",
		Long: "From inside a guard, show what it refused lately and what the user would have to allow.\n" +
			"It needs no privilege, and works in a container.\n\n" +
			"With --hook claude, print the same as a Claude Code hook's output: each refusal once a\n" +
			"session, and nothing if there is none or no guard.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return explainRefusals(cmd, hook) },
	}
	cmd.Flags().StringVar(&hook, "hook", "", "answer as a hook of this `agent`: claude")
	_ = cmd.RegisterFlagCompletionFunc("hook", cobra.FixedCompletions([]string{"claude"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func explainRefusals(cmd *cobra.Command, hook string) error {
	isHook := cmd.Flags().Changed("hook")
	if isHook && !strings.EqualFold(strings.TrimSpace(hook), "claude") {
		return fmt.Errorf("there is no hook for %q: use --hook claude", hook)
	}
	refusals, err := why.Ask(cmd.Context())
	text := why.Explain(refusals)
	switch {
	case isHook: // the same settings serve sessions with no guard, where a failure would be noise
		return why.WriteClaudeHook(cmd.OutOrStdout(), cmd.InOrStdin(), refusals)
	case err != nil:
		return err
	case len(refusals) == 0:
		text = "egressd has refused nothing here lately.\n"
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), printable.Lines(text))
	return err
}
