package main

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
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
	var events []*event.Event
	for _, folder := range folders {
		f.aims.learn(folder.Guard)
		err := folder.Read(windowOf(folder), func(e event.Event) error {
			events = append(events, &e)
			return nil
		}, kinds...)
		if err != nil {
			return err
		}
	}
	slices.SortStableFunc(events, func(a, b *event.Event) int { return a.Time.Compare(b.Time) })
	for _, e := range events {
		if err := printer.Print(*e); err != nil {
			return err
		}
	}
	return nil
}

// aims points each remedy at what can still be changed: a running guard, or else the policy that
// the next run will have.
type aims struct {
	running []registry.Entry
	listed  time.Time
	known   map[string]history.Guard // by cgroup
}

func (a *aims) learn(guard history.Guard) {
	if a.known == nil {
		a.known = map[string]history.Guard{}
	}
	a.known[guard.Cgroup] = guard
}

func (a *aims) of(e event.Event) advice.Aim {
	if time.Since(a.listed) > reconnectPoll {
		a.running, a.listed = registry.List(), time.Now()
	}
	guard := registry.Entry{Name: e.Cgroup}
	aim := advice.Aim{Member: guard.IsRun() && os.Geteuid() != 0}
	aim.Guard = slices.Contains(a.running, guard) && (len(a.running) > 1 || aim.Member)
	if aim.Member {
		here, _ := unix.Getwd()
		aim = aimAtListOf(a.known[e.Cgroup], aim, here)
	}
	return aim
}

// aimAtListOf names the list that a member's run had. Without that, the remedy would change the
// list of whichever project the member is in now.
func aimAtListOf(run history.Guard, aim advice.Aim, here string) advice.Aim {
	if run.Project != "" {
		if aim.Project = run.Project; filepath.Dir(run.Project) != here {
			aim.Folder = filepath.Dir(run.Project)
		}
		return aim
	}
	for i := 1; i < len(run.Flags); i++ {
		if run.Flags[i-1] == "--policy" {
			aim.File = run.Flags[i]
		}
	}
	return aim
}
