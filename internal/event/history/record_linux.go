package history

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
)

const (
	// batchSize is how many bytes are gathered for one write while events keep coming.
	batchSize = 64 << 10
	// syncPatience bounds Sync under a flood.
	syncPatience = time.Second / 4
	// tidySize is the size past which an ended run's file is folded by the hour. A report reads
	// hundreds of them.
	tidySize = 16 << 10
)

// Recorder writes one guard's history. It never holds up the hub.
type Recorder struct {
	folder  Folder
	hub     *event.Hub
	events  *event.Subscription
	batches [event.Kinds]batch
	done    chan struct{}
	flags   atomic.Pointer[[]string] // from SetFlags, until they are written
}

// Keep records the hub's events in the folder until Close. Events that cannot be written, as on a
// full disk, are counted, and the count is written as a loss once there is room. Keep passes to
// warn a folder that cannot be made, and at the end a count that is still unwritten.
func Keep(f Folder, hub *event.Hub, warn func(error)) *Recorder {
	r := &Recorder{folder: f, hub: hub, events: hub.SubscribeRecord(), done: make(chan struct{})}
	for kind := range event.Kinds {
		r.batches[kind].store = store{folder: f, kind: kind, quota: quotas[kind]}
	}
	go func() {
		defer close(r.done)
		if err := r.record(); err != nil {
			warn(err)
		}
	}()
	return r
}

// SetFlags replaces Guard.Flags. They are written with the next event.
func (r *Recorder) SetFlags(flags []string) { r.flags.Store(&flags) }

// Sync waits, though not long under a flood, until the files hold all that the hub was given.
func (r *Recorder) Sync() {
	r.hub.Flush()
	for deadline := time.Now().Add(syncPatience); !r.events.CaughtUp() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Close writes the last events. The hub may be open or closed.
func (r *Recorder) Close() {
	r.events.Close()
	<-r.done
}

func (r *Recorder) record() error {
	// If describing fails, an earlier daemon's description still names the guard.
	if sizeOf(filepath.Join(r.folder.Dir, guardFile)) > 0 {
		_ = r.folder.describe()
	}
	if err := r.folder.make(); err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		r.events.Close()
		return fmt.Errorf("keeping no history: %w", err)
	}
	live, _ := r.folder.lock(liveLock, unix.LOCK_SH) // on a full disk there may be none
	var pruning sync.WaitGroup
	defer pruning.Wait()
	pruning.Go(r.folder.pruneIfDue)
	for {
		e, err := r.events.Next(context.Background())
		if err != nil { // only ever the end
			break
		}
		if flags := r.flags.Swap(nil); flags != nil && !slices.Equal(*flags, r.folder.Flags) {
			r.folder.Flags = *flags
			_ = r.folder.describe()
		}
		b := &r.batches[e.Kind()]
		if b.add(e); len(b.text) >= batchSize || !r.events.Ready() {
			_ = r.flush() // what failed is counted, for the next try
		}
	}
	err := r.flush()
	if live != nil {
		_ = live.Close()
		r.tidy()
	}
	return err
}

func (r *Recorder) flush() error {
	var problems []error
	for kind := range r.batches {
		problems = append(problems, r.batches[kind].flush())
	}
	return errors.Join(problems...)
}

// tidy folds an ended run's repeats, and prunes at once after a run that leaves much.
func (r *Recorder) tidy() {
	if !r.folder.IsRun() {
		return
	}
	left := 0
	for _, kind := range []event.Kind{event.KindDecision, event.KindTraffic} {
		s := &r.batches[kind].store
		if sizeOf(s.path()) > tidySize {
			r.folder.ifEnded(func() { _ = s.rewrite(func(rows []*row) []*row { return foldBy(rows, hourOf) }) })
		}
		left += sizeOf(s.path())
	}
	if left > endedBounds.file {
		endedBounds.prune(filepath.Dir(r.folder.Dir))
	}
}

// batch holds the lines that wait for one write.
type batch struct {
	store     store
	text      []byte
	lines     []line
	unwritten uint64
}

// line says where a record's closing brace ends in the batch, and how many events it stands for.
type line struct {
	end   int
	count uint64
}

func (b *batch) add(e event.Event) {
	count := e.Times()
	if e.Lost > 0 {
		count, e.Time = e.Lost, time.Now()
	}
	b.text = appendLine(b.text, e)
	b.lines = append(b.lines, line{len(b.text) - 1, count})
}

func (b *batch) flush() error {
	if b.unwritten > 0 {
		b.add(event.Event{Lost: b.unwritten})
		b.unwritten = 0
	}
	if len(b.text) == 0 {
		return nil
	}
	written, err := b.store.append(b.text)
	for _, l := range b.lines {
		if l.end > written {
			b.unwritten += l.count
		}
	}
	b.text, b.lines = b.text[:0], b.lines[:0]
	if b.unwritten > 0 {
		return fmt.Errorf("the history lacks %s: %w", printable.Plural(b.unwritten, "event"), err)
	}
	return nil
}
