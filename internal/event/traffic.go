package event

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/policy"
)

const (
	// trafficInterval is the longest that traffic waits to be delivered.
	trafficInterval = 2 * time.Second
	// maxSums is how many sums are told apart in one interval, besides the one for all the rest.
	maxSums = maxQueued / 2
)

// addTraffic never drops a byte. When the table fills, a new sum loses its program, which the
// agent can vary at no cost, and only later its destination.
func (h *Hub) addTraffic(e Event) {
	h.traffic.Add(e.Traffic)
	key := Event{Cgroup: e.Cgroup, Guard: e.Guard, Verdict: policy.Allow, Proto: e.Proto, Host: e.Host, Port: e.Port, Comm: e.Comm}
	if e.Reason == policy.ReasonInbound {
		key.Reason = e.Reason
	}
	if e.Host == "" {
		key.Addr = e.Addr // a name's addresses are one destination
	}
	if _, known := h.unrecorded[key]; !known && len(h.unrecorded) >= maxSums/2 {
		key.Comm = ""
	}
	if _, known := h.unrecorded[key]; !known && len(h.unrecorded) >= maxSums {
		key = key.WithoutDestination()
	}
	sum, known := h.unrecorded[key]
	if !known {
		sum = key
	}
	sum.Time = e.Time
	sum.Traffic.Add(e.Traffic)
	h.unrecorded[key] = sum
	if h.trafficTimer == nil && !h.closed {
		h.trafficTimer = time.AfterFunc(trafficInterval, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.trafficTimer = nil
			h.deliverTraffic()
		})
	}
}

func (h *Hub) deliverTraffic() {
	for _, sum := range h.unrecorded {
		h.deliver(sum)
	}
	clear(h.unrecorded)
}

// WithoutDestination is a sum of traffic as it is kept when there are too many to tell apart.
func (e Event) WithoutDestination() Event {
	e.Proto, e.Host, e.Addr, e.Port, e.Comm = policy.Other, "", netip.Addr{}, 0, ""
	e.Reason = 0
	return e
}
