package event

import (
	"cmp"
	"slices"

	"github.com/egressd/egressd/policy"
)

// Class is what events are counted by. It holds nothing that the agent can spell, so the
// number of classes is small and fixed.
type Class struct {
	Verdict policy.Verdict `json:"verdict"`
	Reason  policy.Reason  `json:"reason"`
	Proto   policy.Proto   `json:"proto"`
}

// Total is the number of decisions of one class.
type Total struct {
	Class
	Count uint64 `json:"count"`
}

// Totals counts all that a hub was given, whether or not anyone was reading.
type Totals struct {
	Counts []Total `json:"counts"`
	// Lost counts the events that never reached the hub. What one slow reader missed is not lost here.
	Lost uint64 `json:"lost"`
	// Traffic sums the allowed traffic.
	Traffic Traffic `json:"traffic,omitzero"`
}

// Totals returns the counts so far, in a fixed order.
func (h *Hub) Totals() Totals {
	h.mu.Lock()
	defer h.mu.Unlock()
	totals := Totals{Counts: make([]Total, 0, len(h.counts)), Lost: h.lost, Traffic: h.traffic}
	for class, count := range h.counts {
		totals.Counts = append(totals.Counts, Total{class, count})
	}
	slices.SortFunc(totals.Counts, func(a, b Total) int {
		return cmp.Or(cmp.Compare(a.Verdict, b.Verdict), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Proto, b.Proto))
	})
	return totals
}

// Sum is the number of decisions with exactly that verdict.
func (t Totals) Sum(verdict policy.Verdict) uint64 {
	var sum uint64
	for _, total := range t.Counts {
		if total.Verdict == verdict {
			sum += total.Count
		}
	}
	return sum
}

// Refused is the number of denials and questions.
func (t Totals) Refused() uint64 { return t.Sum(policy.Deny) + t.Sum(policy.Ask) }
