package main

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

// reconnectPoll is how often a command looks for new guards, and for daemons that have come back.
const reconnectPoll = 100 * time.Millisecond

// follower prints the events of any number of guards. They come from a guard's daemon while there
// is a stream, and from its history for the time when there was none.
type follower struct {
	flags   *tailFlags
	cmd     *cobra.Command
	printer *advice.Printer
	window  history.Window

	guards  map[string]*followed // by cgroup
	running []registry.Entry
	listed  []registry.Entry // every guard that may still write to its history
	grown   time.Time        // when the history last gained a folder
	polled  bool
	// sawAttached says that a guard other than a run's has been followed.
	sawAttached bool
	events      chan streamed
}

// followed is how far one guard has been shown.
type followed struct {
	shown       time.Time // its history has been shown up to here
	streamStart time.Time // zero while it has no stream
	isAwaited   bool      // the user has been told that it has no daemon
	hasEnded    bool      // and the rest of its history has been shown
}

// streamed is an event, or with ended the end of a stream.
type streamed struct {
	event.Event
	ended *followed
}

func (f *follower) run() error {
	f.guards, f.events = map[string]*followed{}, make(chan streamed, 64)
	if f.window.Since.IsZero() {
		f.window.Since = time.Now()
	}
	for polls := time.Tick(reconnectPoll); ; {
		if err := f.poll(); err != nil || f.isOver() {
			return err
		}
		if err := f.printUntil(polls); err != nil {
			return err
		}
	}
}

// isOver is false while there have only been runs, as those come and go.
func (f *follower) isOver() bool {
	if !f.window.Until.IsZero() && time.Now().After(f.window.Until) {
		return true
	}
	for _, guard := range f.guards {
		if !guard.streamStart.IsZero() {
			return false
		}
	}
	return (f.flags.past.guard.given || f.sawAttached) && len(f.running) == 0
}

func (f *follower) printUntil(poll <-chan time.Time) error {
	for {
		select {
		case <-poll:
			return nil
		case e := <-f.events:
			if e.ended != nil {
				e.ended.streamStart, e.ended.shown = time.Time{}, time.Now()
			} else if err := f.printer.Print(e.Event); err != nil {
				return err
			}
		}
	}
}

func (f *follower) of(cgroup string) *followed {
	if f.guards[cgroup] == nil {
		f.guards[cgroup] = &followed{shown: f.window.Since}
	}
	return f.guards[cgroup]
}

// poll reads the history only when something has come or gone. A short run may be seen only there.
func (f *follower) poll() error {
	running, grown := f.flags.past.running(), history.Grown(history.Root, os.Geteuid())
	hasNews := !f.polled || !slices.Equal(registry.All(), f.listed) || !grown.Equal(f.grown)
	if !f.polled && len(running) == 0 && !f.flags.past.guard.given {
		tell(f.cmd.ErrOrStderr(), "no guard is running; waiting for one")
	}
	f.running, f.grown = running, grown
	for _, entry := range running {
		opened, err := f.connect(entry)
		if err != nil {
			return err
		}
		hasNews, f.sawAttached = hasNews || opened, f.sawAttached || !entry.IsRun()
	}
	if !hasNews {
		return nil
	}
	folders, err := f.flags.past.written()
	if err != nil {
		return err
	}
	f.listed = registry.All() // after the folders, as a guard is listed before it has one
	folders = slices.DeleteFunc(folders, f.isShown)
	f.printer.ShowGuard = f.printer.ShowGuard || len(running) > 1 || slices.ContainsFunc(folders, history.Folder.IsRun) && !f.flags.past.guard.given
	f.polled = true
	return f.flags.replay(folders, f.printer, f.takeWindow)
}

func (f *follower) isShown(folder history.Folder) bool {
	guard := f.of(folder.Cgroup)
	if !guard.streamStart.IsZero() {
		return !guard.shown.Before(guard.streamStart)
	}
	isRunning := slices.Contains(f.listed, registry.Entry{Name: folder.Cgroup})
	wasShown := guard.hasEnded || isRunning && f.polled
	guard.hasEnded = !isRunning
	return wasShown
}

// takeWindow returns the part of a history that no stream covers, which then counts as shown.
func (f *follower) takeWindow(folder history.Folder) history.Window {
	guard := f.of(folder.Cgroup)
	w := history.Window{Since: guard.shown, Until: guard.streamStart}
	if w.Until.IsZero() {
		w.Until = time.Now()
	}
	guard.shown = w.Until
	return w
}

func (f *follower) connect(entry registry.Entry) (opened bool, _ error) {
	guard := f.of(entry.Name)
	if !guard.streamStart.IsZero() {
		return false, nil
	}
	stream, reply, err := control.Open(entry, control.Request{Op: control.OpTail, All: f.flags.all})
	if _, isStopped := errors.AsType[*control.StoppedError](err); isStopped || errors.Is(err, control.ErrNoDaemon) {
		// A run has no daemon for a moment at its start and at its end.
		if !guard.isAwaited && (isStopped || !entry.IsRun()) {
			tell(f.cmd.ErrOrStderr(), "waiting for the daemon of %s", entry.DisplayName())
			guard.isAwaited = true
		}
		return false, nil
	} else if err != nil {
		return false, err
	}
	*guard = followed{shown: guard.shown, streamStart: reply.Time}
	go func() {
		defer stream.Close()
		for e, err := stream.Next(); err == nil; e, err = stream.Next() {
			f.events <- streamed{Event: e}
		}
		f.events <- streamed{ended: guard}
	}()
	return true, nil
}
