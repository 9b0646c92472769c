package loader

import (
	"errors"
	"net/netip"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// SetDaemonPort has lookups and relayed connections in a network namespace go to a loopback port.
func (g *Guard) SetDaemonPort(netns uint64, port uint16) error {
	return g.maps[bpf.GuardMapDaemonPorts].Put(netns, uint32(port))
}

// DaemonPorts reads the port of each network namespace that has one.
func (g *Guard) DaemonPorts() (map[uint64]uint16, error) {
	ports := map[uint64]uint16{}
	err := each(g.maps[bpf.GuardMapDaemonPorts], func(netns uint64, port uint32) { ports[netns] = uint16(port) })
	return ports, err
}

// SetLocalAddresses says which addresses are a network namespace's own.
func (g *Guard) SetLocalAddresses(netns uint64, addrs []netip.Addr) error {
	wanted := map[bpf.GuardLocalKey]uint8{}
	for _, addr := range addrs {
		wanted[bpf.GuardLocalKey{Netns: netns, Addr: toAddress(addr)}] = 1
	}
	return replace(g.maps[bpf.GuardMapLocalAddresses], wanted, func(key bpf.GuardLocalKey) bool { return key.Netns == netns })
}

// ForgetNamespace undoes SetDaemonPort and SetLocalAddresses.
func (g *Guard) ForgetNamespace(netns uint64) error {
	return errors.Join(remove(g.maps[bpf.GuardMapDaemonPorts], netns), g.SetLocalAddresses(netns, nil))
}

// Client is who is behind a flow that was redirected to the daemon.
type Client struct {
	Process
	Original netip.AddrPort // where it wanted to go
	Proxy    bool           // that is the corporate proxy
}

// Client identifies a flow by its source. It reports false for one that is not from the cgroup.
// A TCP flow is identified only once, so that a later user of its port cannot pass for it.
func (g *Guard) Client(netns uint64, source netip.AddrPort, transport policy.Proto) (Client, bool) {
	key := bpf.GuardClientKey{Netns: netns, Source: toEndpoint(source), Transport: uint32(transport)}
	var raw bpf.GuardClient
	find := g.maps[bpf.GuardMapClients].Lookup
	if transport == policy.TCP {
		find = g.maps[bpf.GuardMapClients].LookupAndDelete
	}
	if find(&key, &raw) != nil {
		return Client{}, false
	}
	return Client{fromProcess(raw.Who), fromEndpoint(raw.Original), raw.Route == uint32(bpf.GuardRouteROUTE_PROXY)}, true
}
