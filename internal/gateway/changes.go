//go:build linux

package gateway

import (
	"errors"
	"iter"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/policy"
)

// Hosts returns the entries of the machine's hosts file.
func (s *Set) Hosts() iter.Seq2[string, []netip.Addr] { return maps.All(s.filter.Hosts()) }

// GrantHosts grants those entries of a hosts file that p lists. Programs use them with no lookup,
// so they must be in the kernel by the time that p is.
func (s *Set) GrantHosts(p *policy.Policy, hosts iter.Seq2[string, []netip.Addr]) (err error) {
	for name, addrs := range hosts {
		if kept, _ := p.FilterAnswer(policy.Answer{Name: name, Addrs: addrs}); len(kept) > 0 {
			err = errors.Join(err, s.guard.Grant(name, kept, 0))
		}
	}
	return err
}

// ForgetAnswers has every lookup judged and granted afresh.
func (s *Set) ForgetAnswers() { s.filter.Reset(s.guard.Policy().ExactNames()) }

// Recheck resets the relayed connections that the policy no longer allows.
func (s *Set) Recheck() { s.relay.Recheck() }

// Carries reports whether a relayed connection is serving a request for a host that satisfies wanted.
func (s *Set) Carries(wanted func(host string) bool) bool {
	return s.relay.Carries(func(request relay.Request) bool { return wanted(request.Host) })
}

// IsIdle reports whether no connection is being served.
func (s *Set) IsIdle() bool {
	return !slices.ContainsFunc(s.All(), func(g *Gateway) bool { return len(g.handling) > 0 })
}

// Release stops serving, and returns the listeners with what waits in them, for the next daemon.
// The relayed connections go on until Close, and successor decides for them.
func (s *Set) Release(successor Successor) (listeners []*os.File, err error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.closed = true
	gateways := s.All()
	for _, g := range gateways {
		files, copyErr := g.copyListeners()
		listeners, err = append(listeners, files...), errors.Join(err, copyErr)
		g.stopAccepting()
	}
	s.filter.Drain(drainTime)
	s.filter.Close()
	s.expansion.flush()
	s.successor.Store(&successor)
	for _, g := range gateways {
		g.stopServing()
	}
	return listeners, err
}

// Close ends the gateways and their connections. Their ports stay on record in the kernel, for the
// next daemon to take again.
func (s *Set) Close() {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.closed = true
	s.filter.Close()
	s.relay.Close()
	s.expansion.flush()
	for _, g := range s.All() {
		g.close()
	}
	s.dropInherited()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byInode)
}
