//go:build linux

package guard

import (
	"cmp"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/policy"
)

// meterPatience is how long a reader of the history waits for the latest traffic. An agent with
// very many sockets can make the count take longer.
const meterPatience = time.Second

// takeTraffic publishes what the kernel has counted since the last time. The relay counts its own.
func (g *Guard) takeTraffic() {
	meter := g.record.meter.Load()
	if meter == nil {
		return
	}
	var namespaces []*netns.Namespace
	for _, gateway := range g.gateways.All() {
		namespaces = append(namespaces, gateway.Namespace())
	}
	flows, err := meter.Take(namespaces)
	g.warn(err)
	for _, flow := range flows {
		e := event.Event{
			Verdict: policy.Allow, Proto: flow.Proto, Addr: flow.Peer.Addr(), Port: flow.Peer.Port(), Comm: flow.Comm,
			Traffic: event.Traffic(flow.Amounts),
		}
		if flow.Inbound {
			e.Reason = policy.ReasonInbound
		} else {
			e.Host = cmp.Or(flow.Name, g.grants.Name(e.Addr))
		}
		if e.IsTraffic() {
			g.publishEvent(e)
		}
	}
}
