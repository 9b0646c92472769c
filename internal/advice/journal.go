package advice

import (
	"context"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/egressd/egressd/internal/event"
)

const (
	// A guard sends at most journalBurst lines in a journalInterval. The journal limits a whole login
	// session at once, so an unlimited flood would silence the user's other programs.
	journalBurst    = 500
	journalInterval = 10 * time.Second
	// journalPatience is how long a guard that ends waits for a journal that does not read.
	journalPatience = time.Second
)

var printsToJournal = sync.OnceValue(func() bool {
	is, _ := journal.StdoutIsJournalStream()
	return is
})

func priorityOf(e event.Event) journal.Priority {
	if e.Refused() || e.Lost > 0 {
		return journal.PriWarning
	}
	return journal.PriInfo
}

// Journal sends the hub's decisions and changes to systemd's journal, if there is one, until the
// returned function is called. isPrinted says that the process prints them too, so that a
// service, whose output goes to the journal, does not log them twice.
func Journal(hub *event.Hub, isPrinted bool) (stop func()) {
	if !journal.Enabled() {
		return func() {}
	}
	events, done := hub.SubscribeRecord(), make(chan struct{})
	go func() {
		defer close(done)
		var w journalWriter
		for e, err := events.Next(context.Background()); err == nil; e, err = events.Next(context.Background()) {
			if e.IsChange() {
				send(e)
			} else if !e.IsTraffic() && (!isPrinted || !printsToJournal()) {
				w.write(e)
			}
		}
		w.sendSkipped()
	}()
	return func() {
		events.Close()
		select {
		case <-done:
		case <-time.After(journalPatience):
		}
	}
}

type journalWriter struct {
	since   time.Time
	sent    int
	skipped uint64
}

func (w *journalWriter) write(e event.Event) {
	if time.Since(w.since) > journalInterval {
		w.sendSkipped()
		w.since, w.sent = time.Now(), 0
	}
	if w.sent++; w.sent > journalBurst {
		w.skipped += max(e.Lost, e.Times())
		return
	}
	send(e)
}

func (w *journalWriter) sendSkipped() {
	if w.skipped > 0 {
		send(event.Event{Lost: w.skipped})
		w.skipped = 0
	}
}

// send ignores a failure: the history has the event too.
func send(e event.Event) {
	_ = journal.Send(logLine(e, Aim{Guard: true}.Remedy(e)), priorityOf(e), map[string]string{"SYSLOG_IDENTIFIER": "egressd"})
}
