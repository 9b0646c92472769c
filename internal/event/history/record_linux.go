package history

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
)

// batchSize is how many bytes are gathered for one write while events keep coming.
const batchSize = 64 << 10

// Record appends sub's events to the history in dir until sub ends. Any number of processes
// may record to one folder. Events that cannot be written, as on a full disk, are counted,
// and the count is written as a lost record once there is room. Record fails at the start if
// dir cannot be made, and at the end if such a count is still unwritten.
func Record(dir string, sub *event.Subscription) error {
	return record(store{dir: dir, maxSize: maxFileSize}, sub)
}

func record(s store, sub *event.Subscription) error {
	if err := s.makeDir(); err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		sub.Close()
		return fmt.Errorf("keeping no history: %w", err)
	}
	b := batch{store: s}
	for {
		e, err := sub.Next(context.Background())
		if err != nil { // only ever the end
			return b.flush()
		}
		b.add(e)
		if len(b.text) >= batchSize || !sub.Ready() {
			_ = b.flush() // what failed is in b.unwritten, for the next try
		}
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
		count = e.Lost
		b.text = fmt.Appendf(b.text, `%s%s","lost":%d}`, timePrefix, time.Now().UTC().Format(event.TimeLayout), e.Lost)
	} else {
		text, _ := e.MarshalJSON() // it holds only strings and numbers
		b.text = append(b.text, text...)
	}
	b.lines = append(b.lines, line{len(b.text), count})
	b.text = append(b.text, '\n')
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
