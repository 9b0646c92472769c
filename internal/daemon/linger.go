//go:build linux

package daemon

import (
	"context"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/policy"
)

const (
	lingerPoll = 20 * time.Millisecond
	// recheckEvery bounds how long a connection outlives its rule if the successor stops answering.
	recheckEvery = time.Second
)

// linger keeps the relayed connections of released gateways, which live in this process's memory,
// until the last has ended. They are held to the policy of whichever daemon serves the guard.
func (s *Served) linger(released *gateway.Set) {
	if released.IsIdle() {
		released.Close()
		return
	}
	s.lingering.Add(1)
	ctx, cancel := context.WithCancel(context.Background())
	go s.followChanges(ctx, released.Recheck)
	go func() {
		defer s.lingering.Add(-1)
		defer released.Close()
		defer cancel()
		for polls, rechecks := time.Tick(lingerPoll), time.Tick(recheckEvery); !released.IsIdle() && s.entry.HasDaemon(); {
			select {
			case <-polls:
			case <-rechecks:
				released.Recheck()
			case <-s.daemon.closed:
				return
			}
		}
	}()
}

func (s *Served) followChanges(ctx context.Context, catchUp func()) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		stream, _, err := control.Open(s.entry, control.Request{Op: control.OpFollowChanges})
		if err != nil {
			time.Sleep(lingerPoll)
			continue
		}
		keepOpen := context.AfterFunc(ctx, stream.Close)
		stream.EachChange(catchUp)
		keepOpen()
		stream.Close()
	}
}

// askSuccessor refuses if no daemon answers. During a handover the question waits in the socket.
func (s *Served) askSuccessor(ctx context.Context, question control.Relayed) policy.Decision {
	answered := make(chan control.Verdict, 1)
	go func() {
		reply, _ := control.Call(s.entry, control.Request{Op: control.OpRelayed, Relayed: &question})
		answered <- reply.Decision
	}()
	select {
	case v := <-answered:
		return policy.Decision{Verdict: v.Verdict, Reason: v.Reason, Check: v.Check}
	case <-ctx.Done():
		return policy.Decision{}
	}
}
