package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config/foreign"
)

func init() { register(newExportCommand) }

func newExportCommand() *cobra.Command {
	var (
		flags  policyFlags
		format string
	)
	cmd := &cobra.Command{
		Use:   "export --format FORMAT",
		Short: "Convert a policy to another tool's allowlist",
		Long: `Convert a policy to another tool's allowlist, on standard output.

The result never allows a host that the policy refuses. An allow rule that the
format cannot hold is left out and named, and export then exits 1.`,
		Example: "  egressd export --format claude\n  egressd export --format codex --policy policy.toml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			putOffCollection()
			p, err := flags.load(cmd)
			if err != nil {
				return err
			}
			text, said, err := foreign.Export(p, format)
			if err != nil {
				return err
			}
			if _, err := io.WriteString(cmd.OutOrStdout(), text); err != nil {
				return err
			}
			return tellConversion(cmd.ErrOrStderr(), said)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&format, "format", "", "the `FORMAT` to write: claude, codex or plain")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions([]string{"claude", "codex", "plain"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
