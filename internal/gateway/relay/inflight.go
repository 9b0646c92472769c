package relay

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// maxPipeline is how many requests may await an answer. Later ones wait their turn, as they do
	// once the paths of the earlier ones add up to maxPath.
	maxPipeline = 64
)

// exchange is a request that has passed, with what it takes to read the response.
type exchange struct {
	Request
	kind   kind
	http10 bool
	// last says that the client asked for the connection to close, and the server was not told.
	last bool
	// filter is set where the response must be read before the client gets it.
	filter *Clearance
}

// inflight is what a connection is serving, and all that its two directions know of each other.
type inflight struct {
	examined atomic.Int32 // how many requests are being examined, which can take a whole upload

	mu      sync.Mutex
	changed sync.Cond
	pending []exchange                  // not yet answered in full, oldest first
	streams map[*streamRequest]struct{} // the open requests of HTTP/2
	latest  Request                     // the newest to pass, whose body or response may still be on its way
	tunnels []Request                   // what the rest of the connection depends on

	raw      bool // the client's bytes are no longer read as requests
	unpaired bool // the server's bytes are no longer read as responses
	switched bool // the latest response opened a tunnel
	received bool // the oldest request's response has been read to its end
	filtered bool // some response had a filter, so no byte may pass unread
	tied     bool // the server connection has state that no other client may inherit
}

func (f *inflight) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

func (f *inflight) holds(condition func() bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return condition()
}

// await waits for a condition, and returns with f locked.
func (f *inflight) await(condition func() bool) {
	f.mu.Lock()
	for !condition() {
		f.changed.Wait()
	}
}

// expect returns the memory that the unanswered requests now take.
func (f *inflight) expect(e exchange) (cost int) {
	f.update(func() {
		f.pending, f.latest, f.filtered = append(f.pending, e), e.Request, f.filtered || e.filter != nil
		cost = f.pathBytes() + cap(f.pending)*int(unsafe.Sizeof(e))
	})
	return cost
}

// receive records that all of the oldest response is in hand. A client may close as soon as it
// has the last byte, which is before answered is called.
func (f *inflight) receive(reusable bool) {
	f.update(func() { f.received, f.tied = true, f.tied || !reusable })
}

func (f *inflight) answered(tunnel bool) {
	f.update(func() {
		if f.switched = tunnel; tunnel {
			f.addTunnel(f.pending[0].Request)
		}
		f.pending, f.received = slices.Delete(f.pending, 0, 1), false
	})
}

// open records that the rest of the connection rests on r. If raw, it is no longer read as requests.
func (f *inflight) open(r Request, raw bool) {
	f.update(func() {
		f.raw = raw
		f.addTunnel(r)
	})
}

func (f *inflight) addTunnel(r Request) {
	if !slices.Contains(f.tunnels, r) {
		f.tunnels = append(f.tunnels, r)
	}
}

func (f *inflight) unpair() { f.update(func() { f.unpaired = true }) }

func (f *inflight) tie() { f.update(func() { f.tied = true }) }

func (f *inflight) oldest() (e exchange, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending) == 0 {
		return e, false
	}
	return f.pending[0], true
}

// awaitRoom waits until another request may be sent, and reports false if none ever may.
func (f *inflight) awaitRoom() bool {
	f.await(func() bool { return f.hasRoom() || f.unpaired })
	defer f.mu.Unlock()
	return f.hasRoom()
}

func (f *inflight) hasRoom() bool { return len(f.pending) < maxPipeline && f.pathBytes() < maxPath }

func (f *inflight) pathBytes() (sum int) {
	for i := range f.pending {
		sum += len(f.pending[i].Method) + len(f.pending[i].Path)
	}
	return sum
}

// awaitAnswers waits until every request has its answer. It reports whether the server's bytes
// are still read as responses, and whether the last of those opened a tunnel.
func (f *inflight) awaitAnswers() (paired, tunnel bool) {
	f.await(func() bool { return len(f.pending) == 0 || f.unpaired })
	defer f.mu.Unlock()
	return !f.unpaired, len(f.pending) == 0 && f.switched
}

func (f *inflight) openStream(r *streamRequest) {
	f.update(func() {
		if f.streams == nil {
			f.streams = map[*streamRequest]struct{}{}
		}
		f.streams[r], f.latest = struct{}{}, r.Request
	})
}

func (f *inflight) closeStream(r *streamRequest) { f.update(func() { delete(f.streams, r) }) }

func (f *inflight) idle() bool {
	return f.examined.Load() == 0 && f.holds(func() bool { return len(f.pending) == 0 && len(f.streams) == 0 && !f.raw })
}

func (f *inflight) expectsResponse() bool {
	return f.holds(func() bool { return len(f.pending) > 0 && !f.raw || len(f.streams) > 0 }) && !f.hasOnlyBlockedStreams()
}

// hasOnlyBlockedStreams reports whether some response of HTTP/2 waits for the client to read, and
// none waits for its server.
func (f *inflight) hasOnlyBlockedStreams() (blocked bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for r := range f.streams {
		if r.client.IsBlocked() {
			blocked = true
		} else if r.sent.Load() {
			return false
		}
	}
	return blocked
}

// betweenRequests is idle for a connection that has had a request.
func (f *inflight) betweenRequests() bool {
	return f.idle() && f.holds(func() bool { return f.latest != Request{} })
}

// reusable reports whether the server connection is between responses, with nothing of this
// client's left on it.
func (f *inflight) reusable() bool {
	return f.holds(func() bool {
		return !f.tied && !f.raw && !f.unpaired && (len(f.pending) == 0 || len(f.pending) == 1 && f.received)
	})
}

// current returns every request that the connection now serves, and whether it passes bytes unread.
func (f *inflight) current() (requests []Request, raw bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	requests = slices.Clone(f.tunnels)
	for _, e := range f.pending {
		requests = append(requests, e.Request)
	}
	for r := range f.streams {
		requests = append(requests, r.Request)
	}
	if f.latest != (Request{}) {
		requests = append(requests, f.latest)
	}
	return slices.Compact(requests), f.raw
}
