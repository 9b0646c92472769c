//go:build linux

package guard

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/policy"
)

// Explain gives the verdict that live traffic to each target would get.
func (g *Guard) Explain(targets []string) ([]explain.Explanation, error) {
	listeners := sync.OnceValue(g.ownListeners)
	explanations, err := explain.All(g.Policy(), g.desired().loaded.Foreign, targets, func(t policy.Target) bool { return g.isOwn(t, listeners) })
	for i := range explanations {
		e := &explanations[i]
		e.Cgroup = g.entry.Name
		if name := g.grants.Name(e.Addr); name != "" && e.Step == policy.StepOtherwise {
			e.Notes = append(e.Notes, "a client that goes by the name "+name+", which has this address, gets that name's verdict")
		}
	}
	return explanations, err
}

// ownListeners returns where the agent's TCP servers are, in the daemon's own network namespace.
func (g *Guard) ownListeners() (listeners []netip.AddrPort) {
	g.warn(sockets.Each(g.gateways.Home().Namespace(), g.kernel, nil, func(socket sockets.Socket) {
		if socket.Listening {
			listeners = append(listeners, socket.ID.Local)
		}
	}))
	return listeners
}

// isOwn reports whether one of the agent's own sockets is at a target.
func (g *Guard) isOwn(t policy.Target, listeners func() []netip.AddrPort) bool {
	if t.Proto == policy.Unix {
		return g.isOwnSocket(t.Host)
	}
	home := g.gateways.Home()
	if home == nil || t.Proto.Transport() != policy.TCP {
		return false
	}
	addr := policy.FoldAddr(t.Addr)
	if t.Host != "localhost" && !addr.IsLoopback() {
		if local, _ := home.Namespace().Addresses(); !slices.Contains(local, addr) {
			return false
		}
	}
	return slices.ContainsFunc(listeners(), func(at netip.AddrPort) bool {
		takesAll := at.Addr().IsUnspecified() && (at.Addr().Is6() || !addr.Is6())
		return at.Port() == t.Port && (takesAll || at.Addr() == addr || t.Host != "" && at.Addr().IsLoopback())
	})
}
