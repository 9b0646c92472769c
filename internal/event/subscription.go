package event

import (
	"context"
	"io"
	"sync"
)

// maxQueued is how many events of one kind wait for one reader, besides the batch that it is working through.
const maxQueued = 4096

// Subscription is one reader's queue. Events that do not fit are counted, and delivered as a
// Lost record once the reader has caught up with those that did.
type Subscription struct {
	hub         *Hub
	all, record bool
	wake        chan struct{}

	mu      sync.Mutex
	batch   []Event // being read
	queued  []Event
	waiting [Kinds]int // how many of queued are of each kind, so that a flood of one hides no other
	lost    uint64
	ended   bool
	busy    bool // the reader has an event in hand
}

// Next waits for the next event. It returns io.EOF once the hub or the subscription is closed
// and all that came before has been read. It is for one goroutine at a time.
func (s *Subscription) Next(ctx context.Context) (Event, error) {
	for ctx.Err() == nil {
		e, found, ended := s.pop()
		if found {
			return e, nil
		}
		if ended {
			return Event{}, io.EOF
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	return Event{}, ctx.Err()
}

// Ready reports whether Next has an event to return at once, so that a writer can tell when to flush.
func (s *Subscription) Ready() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.batch) > 0 || len(s.queued) > 0 || s.lost > 0
}

// CaughtUp reports whether the reader has taken every event, and come back for more.
func (s *Subscription) CaughtUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.busy && len(s.queued) == 0 && s.lost == 0
}

// Close stops the flow of events. Those published before it can still be read.
func (s *Subscription) Close() { s.hub.unsubscribe(s) }

func (s *Subscription) pop() (e Event, found, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.batch) == 0 {
		s.batch, s.queued, s.waiting = s.queued, nil, [Kinds]int{}
		if s.lost > 0 {
			s.batch, s.lost = append(s.batch, Event{Lost: s.lost}), 0
		}
	}
	if s.busy = len(s.batch) > 0; !s.busy {
		return Event{}, false, s.ended
	}
	e, s.batch = s.batch[0], s.batch[1:]
	return e, true, false
}

func (s *Subscription) push(e Event) {
	s.change(func() {
		if s.waiting[e.Kind()] < maxQueued {
			s.waiting[e.Kind()]++
			s.queued = append(s.queued, e)
		} else {
			s.lost += e.Times()
		}
	})
}

func (s *Subscription) lose(n uint64) { s.change(func() { s.lost += n }) }

func (s *Subscription) end() { s.change(func() { s.ended = true }) }

func (s *Subscription) change(apply func()) {
	s.mu.Lock()
	apply()
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
