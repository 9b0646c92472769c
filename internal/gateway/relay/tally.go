package relay

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/event"
)

// tallyEvery is how long the traffic of an open connection may go uncounted.
const tallyEvery = time.Second

// meter counts the bytes on a session's server connections. A nil *meter counts nothing.
type meter struct{ sent, received atomic.Int64 }

func (m *meter) add(sent, received int64) {
	if m != nil {
		m.sent.Add(sent)
		m.received.Add(received)
	}
}

// tally reports a session's traffic under the host of its latest request.
type tally struct {
	count func(Request, event.Traffic)
	meter *meter

	mu          sync.Mutex
	host        Request
	connections uint64 // to that host, and not yet reported
	timer       *time.Timer
}

// turnTo counts a connection if r is for another host than the one before.
func (t *tally) turnTo(r Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count == nil || t.timer != nil && t.host.Host == r.Host && t.host.Port == r.Port {
		return
	}
	if t.timer == nil {
		t.timer = time.AfterFunc(tallyEvery, t.tick)
	} else {
		t.report()
	}
	t.host, t.connections = r.destination(), 1
}

func (t *tally) tick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count != nil {
		t.report()
		t.timer.Reset(tallyEvery)
	}
}

func (t *tally) report() {
	traffic := event.Traffic{Connections: t.connections, Sent: uint64(t.meter.sent.Swap(0)), Received: uint64(t.meter.received.Swap(0))}
	if t.connections = 0; traffic != (event.Traffic{}) {
		t.count(t.host, traffic)
	}
}

func (t *tally) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
		t.report()
	}
	t.count = nil
}
