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
	started     bool   // a request has passed
}

// turnTo counts a connection if r is for another host than the one before.
func (t *tally) turnTo(r Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started && t.host.Host == r.Host && t.host.Port == r.Port {
		return
	}
	t.reportLocked()
	t.host, t.connections, t.started = r.destination(), 1, true
}

func (t *tally) report() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reportLocked()
}

func (t *tally) reportLocked() {
	if t.count == nil || !t.started {
		return
	}
	traffic := event.Traffic{Connections: t.connections, Sent: uint64(t.meter.sent.Swap(0)), Received: uint64(t.meter.received.Swap(0))}
	if t.connections = 0; traffic != (event.Traffic{}) {
		t.count(t.host, traffic)
	}
}

// reportTraffic runs every tallyEvery while there are sessions. With a timer each, a thousand of them
// would start a thousand goroutines at once, whose stacks take megabytes.
func (r *Relay) reportTraffic() {
	for _, s := range r.snapshot() {
		s.tally.report()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reporting = len(r.sessions) > 0; r.reporting {
		time.AfterFunc(tallyEvery, r.reportTraffic)
	}
}
