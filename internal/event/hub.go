package event

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/egressd/egressd/policy"
)

const (
	// foldInterval is the longest that a repeat waits to be delivered.
	foldInterval = time.Second
	// maxFolds is how many distinct events are remembered. Past it, folding starts afresh.
	maxFolds = 1024
	// maxText bounds a queue's memory, since an HTTP request can have a host, a method or a path of any length.
	maxText = 2 * policy.MaxNameLength
)

// Hub delivers events to subscribers. Each one receives, as counts or as losses, exactly what
// was published for it between its Subscribe and its Close.
type Hub struct {
	mu           sync.Mutex
	subscribers  []*Subscription
	folds        []fold
	foldIndex    map[Event]int // by foldKey
	timer        *time.Timer   // nil while there is nothing to fold, so an idle hub never wakes
	counts       map[Class]uint64
	lost         uint64
	traffic      Traffic
	unrecorded   map[Event]Event // traffic that waits for trafficTimer, by destination and program
	trafficTimer *time.Timer
	closed       bool
}

// fold is an event that was delivered lately, with its repeats since then.
type fold struct {
	latest  Event
	repeats uint64
}

// foldKey leaves out the process id, because a retry loop starts a new process each time.
func foldKey(e Event) Event {
	e.Time, e.PID, e.Count = time.Time{}, 0, 0
	return e
}

// NewHub returns a hub with no subscribers.
func NewHub() *Hub {
	return &Hub{foldIndex: map[Event]int{}, counts: map[Class]uint64{}, unrecorded: map[Event]Event{}}
}

// Publish counts an event and hands it on, without waiting for any reader. The first of its
// kind goes at once; its repeats follow as one event, with the time and process of the latest.
// An unset Time means now. A change is never folded, and traffic is delivered as sums.
func (h *Hub) Publish(e Event) {
	if e.Lost > 0 {
		h.Lose(e.Lost)
		return
	}
	e = e.Complete()
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case e.IsChange():
		h.endFolds() // readers see a question's repeats before its answer
		h.deliver(e)
		return
	case e.IsTraffic():
		h.addTraffic(e)
		return
	}
	h.counts[Class{e.Verdict, e.Reason, e.Proto}] += e.Count
	if !slices.ContainsFunc(h.subscribers, func(s *Subscription) bool { return s.wants(e) }) {
		return
	}
	if i, isRepeat := h.foldIndex[foldKey(e)]; isRepeat {
		h.folds[i] = fold{e, h.folds[i].repeats + e.Count}
		return
	}
	if len(h.folds) == maxFolds {
		h.endFolds()
	}
	h.deliver(e)
	h.startFold(e)
}

// Complete returns the event as the hub delivers it: with a time and a count, and with its text bounded.
func (e Event) Complete() Event {
	if e.Count = e.Times(); e.Time.IsZero() {
		e.Time = time.Now()
	}
	e.Path, _, _ = strings.Cut(e.Path, "?") // a query can hold a secret
	if len(e.Path) > maxText {
		// Whole segments are kept, so that a rule for what is left covers the request.
		e.Path = strings.Clone(e.Path[:strings.LastIndexByte(e.Path[:maxText], '/')+1])
	}
	e.Host, e.Method, e.Change.Detail = shorten(e.Host), shorten(e.Method), shorten(e.Change.Detail)
	return e
}

func shorten(text string) string {
	if len(text) > maxText {
		return text[:maxText] + "..."
	}
	return text
}

// Lose reports n events that never reached the hub.
func (h *Hub) Lose(n uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost += n
	for _, s := range h.subscribers {
		s.lose(n)
	}
}

// Subscribe follows what is refused, asked or audited from now on; with all, also what is
// allowed, and changes.
func (h *Hub) Subscribe(all bool) *Subscription { return h.subscribe(&Subscription{all: all}) }

// SubscribeRecord follows what the history keeps: what is refused, asked or audited, changes,
// and sums of allowed traffic.
func (h *Hub) SubscribeRecord() *Subscription { return h.subscribe(&Subscription{record: true}) }

func (h *Hub) subscribe(s *Subscription) *Subscription {
	s.hub, s.wake = h, make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		s.end()
		return s
	}
	h.endFolds() // the repeats so far are not the newcomer's, and it is owed each first event at once
	h.subscribers = append(h.subscribers, s)
	return s
}

func (h *Hub) unsubscribe(s *Subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flush()
	h.subscribers = slices.DeleteFunc(h.subscribers, func(other *Subscription) bool { return other == s })
	s.end()
}

// Flush delivers the folded repeats and the sums of traffic now.
func (h *Hub) Flush() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flush()
}

func (h *Hub) flush() {
	h.endFolds()
	h.deliverTraffic()
}

// Close delivers the folded repeats and ends every subscription.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flush()
	for _, s := range h.subscribers {
		s.end()
	}
	if h.timer != nil {
		h.timer.Stop()
	}
	h.subscribers, h.closed = nil, true
}

func (h *Hub) deliver(e Event) {
	for _, s := range h.subscribers {
		if s.wants(e) {
			s.push(e)
		}
	}
}

func (s *Subscription) wants(e Event) bool {
	if e.IsTraffic() {
		return s.record
	}
	return s.all || e.Verdict != policy.Allow || s.record && e.IsChange()
}

func (h *Hub) startFold(e Event) {
	h.foldIndex[foldKey(e)] = len(h.folds)
	h.folds = append(h.folds, fold{latest: e})
	if h.timer == nil {
		h.timer = time.AfterFunc(foldInterval, h.tick)
	}
}

// endFolds delivers all repeats, forgets every fold, and returns the events that had repeats.
func (h *Hub) endFolds() (repeated []Event) {
	for _, f := range h.folds {
		if f.repeats > 0 {
			f.latest.Count = f.repeats
			h.deliver(f.latest)
			repeated = append(repeated, f.latest)
		}
	}
	clear(h.foldIndex)
	h.folds = h.folds[:0]
	return repeated
}

// tick keeps folding only what is still repeating, so the next of anything else comes at once.
func (h *Hub) tick() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer = nil
	for _, e := range h.endFolds() {
		h.startFold(e)
	}
}
