package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

func init() { register(newTailCommand) }

const reconnectPoll = 100 * time.Millisecond

type tailFlags struct {
	past                  pastFlags
	asJSON, all, noFollow bool
}

func newTailCommand() *cobra.Command {
	var f tailFlags
	cmd := &cobra.Command{
		Use:     "tail",
		Short:   "Follow what a guard refuses",
		Long:    "Follow what a guard refuses, through restarts of its daemon, until the guard is removed.",
		Example: "  egressd tail --since 10m\n  egressd tail --json --no-follow",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.past.add(cmd, "start with the history of this `duration`, such as 10m")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&f.all, "all", false, "follow allowed connections too; the history has none")
	cmd.Flags().BoolVar(&f.noFollow, "no-follow", false, "print the history, all of it unless --since is given, and exit")
	return cmd
}

func (f *tailFlags) run(cmd *cobra.Command) error {
	format := advice.Plain
	if f.asJSON {
		format = advice.JSON
	}
	printer := advice.NewPrinter(cmd.OutOrStdout(), format)
	printer.NameGuard = len(registry.List()) > 1
	since, err := f.past.start()
	if err != nil {
		return err
	}
	if f.noFollow {
		guard, err := f.past.find()
		if err != nil {
			return err
		}
		_, _ = control.Call(guard, control.Request{Op: control.OpTail}) // a daemon then brings the history up to date
		return replay(guard, since, time.Time{}, printer)
	}
	guard, err := f.past.guard.find()
	if err != nil {
		return err
	}
	return f.follow(cmd, guard, since, printer)
}

func (f *tailFlags) follow(cmd *cobra.Command, guard registry.Entry, since time.Time, printer *advice.Printer) error {
	for waiting := false; slices.Contains(registry.List(), guard); time.Sleep(reconnectPoll) {
		stream, reply, err := control.Open(guard, control.Request{Op: control.OpTail, All: f.all})
		if _, isStopped := errors.AsType[*control.StoppedError](err); isStopped || errors.Is(err, control.ErrNoDaemon) {
			if !waiting {
				tell(cmd.ErrOrStderr(), "waiting for the daemon of %s", guard.Name)
			}
			waiting = true
			continue
		} else if err != nil {
			return err
		}
		// What came before the subscription is in the history.
		if waiting = false; !since.IsZero() {
			err = replay(guard, since, reply.Time, printer)
		}
		for err == nil {
			e, ended := stream.Next()
			if ended != nil {
				break
			}
			err = printer.Print(e)
		}
		if stream.Close(); err != nil {
			return err
		}
		since = time.Now()
	}
	return nil
}

// replay prints the history from since, up to until unless that is zero.
func replay(guard registry.Entry, since, until time.Time, printer *advice.Printer) error {
	return history.Read(history.Path(guard.Name), since, func(e event.Event) error {
		// The guards of `run` share one history.
		isAnothers := guard != endedRuns && e.Lost == 0 && e.Cgroup != guard.Name
		if isAnothers || !until.IsZero() && !e.Time.Before(until) {
			return nil
		}
		return printer.Print(e)
	})
}
