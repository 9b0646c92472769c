//go:build linux

package sockets

import (
	"cmp"
	"errors"
	"sync"

	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
)

// Meter reads a guard's traffic: what the programs have counted, and what open connections have
// carried so far. What it has taken is noted in the kernel, so no later Meter takes it again.
// It is safe for concurrent use.
type Meter struct {
	guard *loader.Guard

	mu sync.Mutex
	// idle says that no connection was open at the last look.
	idle bool
}

// NewMeter returns the meter of a guard. There must be only one at a time.
func NewMeter(guard *loader.Guard) *Meter { return &Meter{guard: guard} }

// Take returns the traffic since the last call, with one entry for each flow. The namespaces must
// be all that the guard serves. Even with an error it returns what it has taken.
func (m *Meter) Take(namespaces []*netns.Namespace) ([]loader.Traffic, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []loader.Traffic
	places := map[loader.Flow]int{}
	add := func(traffic loader.Traffic) {
		if _, found := places[traffic.Flow]; !found {
			places[traffic.Flow] = len(all)
			all = append(all, loader.Traffic{Flow: traffic.Flow})
		}
		sum := &all[places[traffic.Flow]]
		sum.Connections += traffic.Connections
		sum.Sent += traffic.Sent
		sum.Received += traffic.Received
	}
	var err error
	if m.guard.TakeOpened() || !m.idle {
		// A connection that is first followed in one pass may have closed just before. Only a second
		// sight of it shows that the programs will leave out what is taken here.
		var again bool
		if again, err = m.takeOpen(namespaces, add); again && err == nil {
			_, err = m.takeOpen(namespaces, add)
		}
	}
	err = errors.Join(err, m.guard.TakeTraffic(add))
	return all, err
}

// takeOpen takes the traffic of the followed connections, and reports whether it follows new ones.
func (m *Meter) takeOpen(namespaces []*netns.Namespace, add func(loader.Traffic)) (followsMore bool, err error) {
	m.idle = false
	unseen, err := m.guard.Followed()
	if err != nil {
		return false, err
	}
	idle := true
	var failed error
	visit := func(socket Socket) {
		idle = idle && socket.Listening
		taken, followed := unseen[socket.ID.Cookie]
		delete(unseen, socket.ID.Cookie)
		switch flow, counts := socket.State.Flow(socket.ID); {
		case !counts || socket.Listening:
		case !followed:
			followsMore = m.guard.Follow(socket.ID.Cookie) || followsMore
		default:
			failed = cmp.Or(failed, m.takeRest(socket, flow, taken, add))
		}
	}
	for _, ns := range namespaces {
		err = errors.Join(err, Each(ns, m.guard, nil, visit))
	}
	if err = errors.Join(err, failed); err != nil {
		return false, err
	}
	for cookie := range unseen {
		err = cmp.Or(err, m.guard.Unfollow(cookie))
	}
	m.idle = idle
	return followsMore, err
}

func (m *Meter) takeRest(socket Socket, flow loader.Flow, taken loader.Amounts, add func(loader.Traffic)) error {
	totals := loader.Amounts{Connections: 1, Sent: max(socket.Sent, taken.Sent), Received: max(socket.Received, taken.Received)}
	if totals == taken {
		return nil
	}
	marked, err := m.guard.MarkTaken(socket.ID.Cookie, totals)
	if marked {
		add(loader.Traffic{Flow: flow, Amounts: loader.Amounts{
			Connections: 1 - taken.Connections, Sent: totals.Sent - taken.Sent, Received: totals.Received - taken.Received,
		}})
	}
	return err
}
