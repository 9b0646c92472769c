package loader

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/internal/host/netns"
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

// SetDevices gives the index of each of a network namespace's devices, by name. A client that binds
// its socket to a device can reach the daemon only if that device is among them.
func (g *Guard) SetDevices(netns uint64, devices map[string]uint32) error {
	wanted := map[bpf.GuardDeviceKey]uint32{}
	for name, index := range devices {
		key := bpf.GuardDeviceKey{Netns: netns}
		copy(key.Name[:], name)
		wanted[key] = index
	}
	return replace(g.maps[bpf.GuardMapDevices], wanted, func(key bpf.GuardDeviceKey) bool { return key.Netns == netns })
}

// ForgetNamespace undoes SetDaemonPort, SetLocalAddresses and SetDevices.
func (g *Guard) ForgetNamespace(netns uint64) error {
	return errors.Join(remove(g.maps[bpf.GuardMapDaemonPorts], netns), g.SetLocalAddresses(netns, nil), g.SetDevices(netns, nil))
}

// Client is who is behind a flow that was redirected to the daemon.
type Client struct {
	Process
	Original netip.AddrPort // where it wanted to go
	Proxy    bool           // that is the corporate proxy
	Inspect  bool           // a name that is granted there is inspected at that port
	// What a TCP client bound its socket to and marked it with, where it did. The daemon's own
	// connection to the server must do the same in order to take the same route.
	Source       netip.Addr
	Device, Mark uint32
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
	client := Client{
		Process: fromProcess(raw.Who), Original: fromEndpoint(raw.Original), Device: raw.Device, Mark: raw.Mark,
		Proxy: raw.Route == uint32(bpf.GuardRouteROUTE_PROXY), Inspect: raw.Route == uint32(bpf.GuardRouteROUTE_INSPECT),
	}
	if from := source.Addr().Unmap(); !from.IsLoopback() { // which is where an unbound socket comes from
		client.Source = from
	}
	return client, true
}

// AdmitOnlyTheGuard has a UDP socket of the daemon drop every datagram but the agent's, which the
// hooks mark with the daemon's tag. The mark does not survive WSL2's mirror, so what comes through
// that is let in, and only Client tells whose it is.
func (g *Guard) AdmitOnlyTheGuard(fd int, tag uint32) error {
	const priority, ifindex, whole = 32, 40, -1 // two offsets in struct __sk_buff, and a length
	mirror := int32(-1)
	if ns, err := netns.CookieOf(fd); err != nil {
		return err
	} else if _, settings, _ := g.current(); settings.MirrorDevice != 0 && settings.HomeNetns == ns {
		mirror = int32(settings.MirrorDevice)
	}
	filter, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SocketFilter, Instructions: asm.Instructions{
		asm.Mov.Imm32(asm.R0, whole),
		asm.LoadMem(asm.R2, asm.R1, priority, asm.Word),
		asm.JEq.Imm32(asm.R2, int32(tag), "exit"),
		asm.LoadMem(asm.R2, asm.R1, ifindex, asm.Word),
		asm.JEq.Imm32(asm.R2, mirror, "exit"),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return().WithSymbol("exit"),
	}})
	if err != nil {
		return fmt.Errorf("load the filter of the daemon's socket: %w", err)
	}
	defer filter.Close()
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD())
}
