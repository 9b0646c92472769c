package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
)

func init() { register(newTailCommand) }

type tailFlags struct {
	past                  pastFlags
	asJSON, all, noFollow bool
	aims                  aims
}

func newTailCommand() *cobra.Command {
	var f tailFlags
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Follow what is refused",
		Long: "Follow what every guard that you may see refuses, those that start later included.\n" +
			"It follows through restarts of a daemon. It ends when the guard that --cgroup names is removed,\n" +
			"or when a guarded cgroup has been detached and no other guard is left.",
		Example: "  egressd tail --since 10m\n  egressd tail --json --no-follow",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.past.add(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&f.all, "all", false, "show what is allowed too, and pauses, approvals and edits")
	cmd.Flags().BoolVar(&f.noFollow, "no-follow", false, "print the history, all of it unless --since is given, and exit")
	return cmd
}

func (f *tailFlags) run(cmd *cobra.Command) error {
	window, err := f.past.window(cmd)
	if err != nil {
		return err
	}
	format := advice.Plain
	if f.asJSON {
		format = advice.JSON
	}
	printer := advice.NewPrinter(cmd.OutOrStdout(), format)
	printer.AimFor = f.aims.of
	if !f.noFollow && (window.Until.IsZero() || window.Until.After(time.Now())) {
		return (&follower{flags: f, cmd: cmd, printer: printer, window: window}).run()
	}
	folders, err := f.past.folders()
	if err != nil {
		return err
	}
	printer.ShowGuard = len(folders) > 1
	return f.replay(folders, printer, func(history.Folder) history.Window { return window })
}

// replay prints a window of each history, all in the order of time.
func (f *tailFlags) replay(folders []history.Folder, printer *advice.Printer, windowOf func(history.Folder) history.Window) error {
	kinds := []event.Kind{event.KindDecision}
	if f.all {
		kinds = append(kinds, event.KindTraffic, event.KindChange)
	}
	parts := make([]history.Part, len(folders))
	for i, folder := range folders {
		f.aims.learn(folder.Guard)
		parts[i] = history.Part{Folder: folder, Window: windowOf(folder)}
	}
	return history.Merge(parts, printer.Print, kinds...)
}
