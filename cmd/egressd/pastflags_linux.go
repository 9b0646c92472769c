package main

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

// endedRuns stands for all the guards that `run` has made.
var endedRuns = registry.Entry{Name: cgroup.RunPrefix}

// pastFlags say whose history a command reads, and from when.
type pastFlags struct {
	guard guardFlag
	since string
}

func (f *pastFlags) add(cmd *cobra.Command, sinceUsage string) {
	f.guard.add(cmd)
	cmd.Flags().StringVar(&f.since, "since", "", sinceUsage)
}

// start is zero without --since.
func (f *pastFlags) start() (time.Time, error) {
	if f.since == "" {
		return time.Time{}, nil
	}
	duration, err := parseDuration(f.since)
	return time.Now().Add(-duration), err
}

// find is guardFlag.find for a history, which outlives its guard.
func (f *pastFlags) find() (registry.Entry, error) {
	guard, err := f.guard.find()
	if !errors.Is(err, errNoGuard) {
		return guard, err
	}
	if !f.guard.given {
		guard = endedRuns
	}
	if _, statErr := os.Stat(history.Path(guard.Name)); errors.Is(statErr, fs.ErrNotExist) {
		return guard, err
	}
	return guard, nil
}
