//go:build linux

package gateway

import (
	"slices"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/gateway/dns"
)

const (
	// stemPatience is how long a resolver gets to reach the end of its search list.
	stemPatience = time.Second
	// maxSuspended bounds the events that wait. Past it, they are reported at once.
	maxSuspended = 1024
)

// searchExpansions keeps a search list that egressd cannot know, such as a container's, from
// causing false denials. A refused name that starts with a listed one, its stem, is reported only
// if the same process does not go on to ask for that stem. It is refused either way.
type searchExpansions struct {
	mu        sync.Mutex
	suspended []*suspendedEvent
}

type suspendedEvent struct {
	at     *Gateway
	pid    uint32
	stems  []string
	report func()
	timer  *time.Timer
}

// explains reports whether q may be a stem with a search suffix. If so, report is called later or never.
func (s *searchExpansions) explains(at *Gateway, q dns.Query, pid uint32, stems []string, report func()) bool {
	// A name with enough dots is tried as it is first, and expanded only if that finds nothing.
	if slices.ContainsFunc(stems, func(stem string) bool { return at.set.filter.HadNoRecords(stem, q.Type) }) {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(stems) == 0 || len(s.suspended) == maxSuspended {
		return false
	}
	e := &suspendedEvent{at: at, pid: pid, stems: stems, report: report}
	e.timer = time.AfterFunc(stemPatience, func() { s.reportIf(func(other *suspendedEvent) bool { return other == e }) })
	s.suspended = append(s.suspended, e)
	at.site.Observer.Store(new(func(q dns.Query) {
		if client, known := at.clientOf(q); known {
			s.take(func(e *suspendedEvent) bool {
				return e.at == at && e.pid == client.PID && slices.Contains(e.stems, q.Name)
			})
		}
	}))
	return true
}

// flush reports every event that still waits.
func (s *searchExpansions) flush() { s.reportIf(func(*suspendedEvent) bool { return true }) }

func (s *searchExpansions) reportIf(due func(*suspendedEvent) bool) {
	for _, e := range s.take(due) {
		e.report()
	}
}

// take removes events, and stops observing the gateways that have none left.
func (s *searchExpansions) take(wanted func(*suspendedEvent) bool) (taken []*suspendedEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.suspended = slices.DeleteFunc(s.suspended, func(e *suspendedEvent) bool {
		if !wanted(e) {
			return false
		}
		e.timer.Stop()
		taken = append(taken, e)
		return true
	})
	for _, e := range taken {
		if !slices.ContainsFunc(s.suspended, func(other *suspendedEvent) bool { return other.at == e.at }) {
			e.at.site.Observer.Store(nil)
		}
	}
	return taken
}
