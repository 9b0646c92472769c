package loader

import (
	"errors"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/egressd/egressd/bpf"
)

// SocketState is what the programs remember of one socket of the cgroup.
type SocketState struct{ raw bpf.GuardSocketState }

// SocketStorage returns the descriptor of the map that a socket dump needs in order to return
// each socket's state.
func (g *Guard) SocketStorage() int { return g.maps[bpf.GuardMapSockets].FD() }

// ParseSocketState reads a value of that map.
func ParseSocketState(value []byte) (*SocketState, error) {
	raw, _, err := cutStruct[bpf.GuardSocketState](value)
	return &SocketState{raw}, err
}

// Name is the server name that the connection showed, or "".
func (s *SocketState) Name() string {
	if s.raw.Shown != uint8(bpf.GuardShownSHOWN_NAME) {
		return ""
	}
	return nameIn(&s.raw.Named)
}

// Process is the process that connected it, or made its listener.
func (s *SocketState) Process() Process { return fromProcess(s.raw.Who) }

// Refused reports whether the programs have refused it, and said so.
func (s *SocketState) Refused() bool { return s.raw.Phase == uint8(bpf.GuardPhasePHASE_REFUSED) }

// Inbound reports whether it was accepted from a listener.
func (s *SocketState) Inbound() bool { return s.raw.Role == uint8(bpf.GuardRoleROLE_INBOUND) }

// Destination is where the connection was meant to go, even if it was redirected or a load
// balancer chose a backend for it.
func (s *SocketState) Destination(id SocketID) netip.AddrPort {
	if s.Redirected() {
		return fromEndpoint(s.raw.Original)
	}
	if s.raw.Rewritten != 0 {
		return fromEndpoint(s.raw.Peer)
	}
	return id.Peer
}

// Redirected reports whether it leads to the daemon.
func (s *SocketState) Redirected() bool { return s.raw.Role == uint8(bpf.GuardRoleROLE_REDIRECTED) }

// Settled is false for an outbound connection whose first bytes have yet to pass the name check.
func (s *SocketState) Settled() bool {
	return s.Inbound() || s.raw.Phase == uint8(bpf.GuardPhasePHASE_ADMITTED)
}

// Judged is false for an accepted socket that has sent nothing yet.
func (s *SocketState) Judged() bool {
	return !s.Inbound() || s.raw.Phase != uint8(bpf.GuardPhasePHASE_OPENING) || s.raw.Own != 0
}

// OlderSocket describes a socket that the agent held before the guard came.
type OlderSocket struct {
	Process
	Netns   uint64
	Inbound bool
	// Own says that both ends are the agent's or, if Inbound, that the peer is on this machine.
	Own bool
}

// AdoptSocket marks an older socket as the agent's own, unless it is marked already.
func (g *Guard) AdoptSocket(fd int, socket OlderSocket) error {
	state := bpf.GuardSocketState{
		Who: toProcess(socket.Process), Netns: socket.Netns, Own: toFlag(socket.Own), NeedsLoopback: toFlag(socket.Own),
	}
	if socket.Inbound {
		state.Role = uint8(bpf.GuardRoleROLE_INBOUND)
	}
	err := g.maps[bpf.GuardMapSockets].Update(int32(fd), &state, ebpf.UpdateNoExist)
	if errors.Is(err, ebpf.ErrKeyExist) {
		return nil
	}
	return err
}
