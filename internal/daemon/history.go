//go:build linux

package daemon

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice/suggest"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// record starts the history. A guard that cannot keep one still guards.
func (d *Daemon) record() error {
	if err := os.MkdirAll(history.Root, 0o750); err == nil {
		_ = registry.ShareWithReaders(history.Root, 0o750)
	}
	d.recorded = d.hub.Subscribe(false)
	d.background(d.hub.Close, func() { d.warn(history.Record(history.Path(d.entry.Name), d.recorded)) })
	return nil
}

// syncHistory waits, though not long under a flood, until the history holds all that has happened.
func (d *Daemon) syncHistory() {
	d.countLost()
	d.hub.Flush()
	for deadline := time.Now().Add(time.Second / 4); !d.recorded.CaughtUp() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func (d *Daemon) suggest(since time.Time) ([]string, error) {
	var text strings.Builder
	d.syncHistory()
	err := Suggest(&text, d.entry, since, d.currentIntent().loaded)
	return []string{text.String()}, err
}

// ProbeName is the program in the events that doctor causes, from which nothing is to be learnt.
const ProbeName = "egressd-doctor"

// Suggest writes a policy that adds to loaded's own rules what a guard's history shows it to lack.
func Suggest(w io.Writer, guard registry.Entry, since time.Time, loaded config.Loaded) error {
	var builder suggest.Builder
	err := history.Read(history.Path(guard.Name), since, func(e event.Event) error {
		if e.Comm != ProbeName && (!guard.IsRun() || guard.Name == cgroup.RunPrefix || e.Cgroup == guard.Name) {
			builder.Add(e)
		}
		return nil
	})
	if err != nil {
		return err
	}
	own, err := policy.New(without(loaded.Layers, func(layer policy.Layer) bool { return layer.Managed })...)
	if err != nil {
		return err
	}
	return builder.Write(w, &own.Layer)
}
