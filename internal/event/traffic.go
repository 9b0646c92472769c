package event

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/policy"
)

// maxUnrecorded is how many sums of traffic are told apart between two calls of TakeTraffic.
const maxUnrecorded = 4096

// trafficSum is an amount of traffic, and the time of the latest.
type trafficSum struct {
	Traffic
	last time.Time
}

// addTraffic never drops a byte. When the table fills, a new sum loses its program, which the
// agent can vary at no cost, and only later its destination.
func (h *Hub) addTraffic(e Event) {
	h.traffic.Add(e.Traffic)
	key := Event{Cgroup: e.Cgroup, Guard: e.Guard, Verdict: policy.Allow, Proto: e.Proto, Host: e.Host, Port: e.Port, Comm: e.Comm}
	if e.Host == "" {
		key.Addr = e.Addr // a name's addresses are one destination
	}
	if _, known := h.unrecorded[key]; !known && len(h.unrecorded) >= maxUnrecorded/2 {
		key.Comm = ""
	}
	if _, known := h.unrecorded[key]; !known && len(h.unrecorded) >= maxUnrecorded {
		key.Proto, key.Host, key.Addr, key.Port = policy.Other, "", netip.Addr{}, 0
	}
	sum := h.unrecorded[key]
	if sum.Add(e.Traffic); e.Time.After(sum.last) {
		sum.last = e.Time
	}
	h.unrecorded[key] = sum
}

// TakeTraffic returns the traffic that was published since the last call, summed by destination
// and program.
func (h *Hub) TakeTraffic() []Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	sums := make([]Event, 0, len(h.unrecorded))
	for e, sum := range h.unrecorded {
		e.Time, e.Traffic = sum.last, sum.Traffic
		sums = append(sums, e)
	}
	clear(h.unrecorded)
	return sums
}
