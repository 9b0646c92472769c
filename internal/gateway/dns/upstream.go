package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A server that another has overtaken is still asked first, since it may
	// know names that the others do not. But for suspectFor, or until it
	// answers, it has only a tenth of the usual time to itself.
	suspectFor     = 30 * time.Second
	suspectDivisor = 10
	// maxAttempts bounds the sockets of one lookup, and reaches every server.
	maxAttempts = maxServers
)

var errNoAnswer = errors.New("no upstream server answered")

// server is one nameserver of resolv.conf.
type server struct {
	address      netip.AddrPort
	suspectUntil atomic.Int64 // on the boot clock
}

type attempt struct {
	server *server
	answer *answer
	err    error
}

// ask puts l to each server in turn, without giving up on the earlier ones, and
// returns the first answer. The first server is asked on this goroutine, and
// unless it is slow or fails no other is started.
func (f *Filter) ask(ctx context.Context, l *lookup, limit time.Duration) (*answer, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if ctx.Err() != nil {
		return nil, errNoAnswer
	}
	servers := l.system.servers
	results, winner := make(chan attempt, maxAttempts), make(chan *answer, 1)
	askRest := func(turns []*server) {
		winner <- f.askInTurn(ctx, l, turns, results)
		cancel()
	}
	slow := time.AfterFunc(f.headStart(servers[0], len(servers) > 1), func() {
		askRest(slices.Concat(servers[1:], servers[:1]))
	})
	first := try(ctx, l, servers[0])
	switch alone := slow.Stop(); {
	case !alone:
		results <- first
	case first.err != nil:
		askRest(slices.Clone(servers[1:]))
	default:
		first.server.suspectUntil.Store(0)
		return first.answer, nil
	}
	if a := <-winner; a != nil {
		return a, nil
	}
	return nil, errNoAnswer
}

func try(ctx context.Context, l *lookup, s *server) attempt {
	a, err := exchange(ctx, s.address, l.name, l.query.Type)
	return attempt{s, a, err}
}

// askInTurn makes the attempts after the first, and returns nil if none is
// answered. Silent servers are asked again; failed ones are not.
func (f *Filter) askInTurn(ctx context.Context, l *lookup, turns []*server, results chan attempt) *answer {
	next := time.NewTimer(f.timing.lookup)
	defer next.Stop()
	for started := 1; len(turns) > 0 && ctx.Err() == nil; {
		if s := turns[0]; started < maxAttempts {
			started++
			turns = append(turns[1:], s)
			next.Reset(f.headStart(s, started < len(l.system.servers)))
			f.busy.Go(func() { results <- try(ctx, l, s) })
		}
		select {
		case <-ctx.Done():
		case <-next.C:
		case result := <-results:
			if result.err == nil {
				f.noteWinner(l.system.servers, turns, result.server)
				return result.answer
			}
			turns = slices.DeleteFunc(turns, func(s *server) bool { return s == result.server })
		}
	}
	return nil
}

func (f *Filter) headStart(s *server, othersUnasked bool) time.Duration {
	if othersUnasked && s.isSuspect(f.timing.now()) {
		return f.timing.stagger / suspectDivisor
	}
	return f.timing.stagger
}

func (s *server) isSuspect(now time.Duration) bool { return int64(now) < s.suspectUntil.Load() }

// noteWinner suspects the servers before winner that are still silent.
func (f *Filter) noteWinner(servers, silent []*server, winner *server) {
	winner.suspectUntil.Store(0)
	for _, s := range servers[:slices.Index(servers, winner)] {
		if now := f.timing.now(); slices.Contains(silent, s) && !s.isSuspect(now) {
			s.suspectUntil.Store(int64(now + suspectFor))
		}
	}
}
