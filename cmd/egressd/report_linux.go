package main

import (
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/advice/report"
)

func init() { register(newReportCommand) }

type reportFlags struct {
	past   pastFlags
	by     string
	asJSON bool
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what was reached and what was refused, with the bytes each way",
		Long: "Show what was reached and what was refused, with the bytes each way, and who paused, approved\n" +
			"or edited what. It covers every guard that you may see, ended ones too. Open connections count.",
		Example: "  egressd report --since 7d\n  egressd report --since 2027-01-05 --until 2027-01-05 --cgroup my-project --by program",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.past.add(cmd)
	cmd.Flags().StringVar(&f.by, "by", string(report.ByHost), "give a line to each `host`, program or guard")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print one JSON object a line")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"host", "program", "guard"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (f *reportFlags) run(cmd *cobra.Command) error {
	by, err := report.ParseBy(f.by)
	if err != nil {
		return err
	}
	window, err := f.past.window(cmd)
	if err != nil {
		return err
	}
	folders, err := f.past.folders()
	if err != nil {
		return err
	}
	r, err := report.Read(folders, window, by)
	if err != nil {
		return err
	}
	if r.Lost() > 0 {
		tell(cmd.ErrOrStderr(), "the counts are short: the history %s", advice.LostText(r.Lost()))
	}
	if f.asJSON {
		return r.WriteJSON(cmd.OutOrStdout())
	}
	return r.Print(cmd.OutOrStdout())
}
