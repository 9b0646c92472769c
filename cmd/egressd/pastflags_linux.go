package main

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

// pastFlags say whose history a command reads, and of what time.
type pastFlags struct {
	guard        guardFlag
	since, until string
}

func (f *pastFlags) add(cmd *cobra.Command) {
	f.guard.add(cmd)
	cmd.Flags().StringVar(&f.since, "since", "", "start at this `time`: a duration such as 10m or 7d, a date, or a date and time")
	cmd.Flags().StringVar(&f.until, "until", "", "end at this `time`; a date includes that day")
}

func (f *pastFlags) window(cmd *cobra.Command) (w history.Window, err error) {
	now := time.Now()
	if cmd.Flags().Changed("since") {
		if w.Since, _, err = parseMoment(f.since, now); err != nil {
			return w, fmt.Errorf("--since: %w", err)
		}
	}
	if cmd.Flags().Changed("until") {
		if _, w.Until, err = parseMoment(f.until, now); err != nil {
			return w, fmt.Errorf("--until: %w", err)
		}
		if !w.Since.Before(w.Until) {
			return w, fmt.Errorf("--since %s is not before --until %s", f.since, f.until)
		}
	}
	return w, nil
}

// parseMoment reads a time as people type it, in the local zone unless it names one. The start
// and the end differ only for a date, which stands for the whole day.
func parseMoment(text string, now time.Time) (start, end time.Time, err error) {
	if duration, err := parseDuration(text); err == nil {
		return now.Add(-duration), now.Add(-duration), nil
	}
	date, clock, _ := strings.Cut(strings.Join(strings.Fields(strings.ToUpper(text)), " "), " ")
	if day, err := time.ParseInLocation(time.DateOnly, date, now.Location()); err == nil && clock == "" {
		return day, day.AddDate(0, 0, 1), nil
	}
	spelled := strings.TrimSuffix(date+"T"+strings.ReplaceAll(clock, " ", ""), "T")
	for _, clock := range []string{"15:04", "15:04:05"} {
		for _, zone := range []string{"", "Z07:00", "Z0700"} {
			if at, err := time.ParseInLocation(time.DateOnly+"T"+clock+zone, spelled, now.Location()); err == nil {
				return at, at, nil
			}
		}
	}
	return start, end, fmt.Errorf("%q is not a time: write a duration such as 10m or 7d, a date such as 2027-01-31, or '2027-01-31 14:00'", text)
}

// running returns the guards that the flags cover and that have not ended.
func (f *pastFlags) running() []registry.Entry {
	guards, _ := f.guard.all() // a name that no running guard has may be an ended one's
	listed := registry.List()
	return keep(guards, func(guard registry.Entry) bool { return slices.Contains(listed, guard) })
}

// folders returns the histories that the flags cover, ended guards' too, once the running guards
// have written what they hold.
func (f *pastFlags) folders() ([]history.Folder, error) {
	var syncing sync.WaitGroup
	for _, guard := range f.running() {
		// A guard with no daemon has written all that it will.
		syncing.Go(func() { _, _ = control.Call(guard, control.Request{Op: control.OpTail}) })
	}
	syncing.Wait()
	return f.written()
}

// written is folders with no wait.
func (f *pastFlags) written() ([]history.Folder, error) {
	folders, err := history.List(history.Root, os.Geteuid())
	if err != nil || !f.guard.given {
		return folders, err
	}
	spec := strings.TrimSpace(f.guard.spec)
	entry, _ := f.guard.named()
	folders = slices.DeleteFunc(folders, func(h history.Folder) bool {
		return h.Name != spec && h.Cgroup != cmp.Or(entry.Name, spec) && (!h.IsRun() || path.Base(h.Cgroup) != spec)
	})
	if _, err := f.guard.all(); len(folders) == 0 && err != nil {
		return nil, fmt.Errorf("no guard, running or ended, is named %s: `egressd report --by guard` lists them", spec)
	}
	return folders, nil
}
