package loader

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// Flow says with whom traffic passed, and for which program. In a flood the kernel keeps only the
// address, and at last nothing.
type Flow struct {
	Proto policy.Proto
	// Peer has the local port if the flow is Inbound.
	Peer netip.AddrPort
	// Name is the one in the hello, if that name was granted for the address.
	Name    string
	Comm    string
	Inbound bool
}

// Amounts count connections, and bytes of payload. A UDP socket's first datagram to a peer counts as
// a connection. Where the agent closed a TCP connection first, Received may be a byte too high.
type Amounts struct{ Connections, Sent, Received uint64 }

// Traffic is what has passed in one flow. It leaves out the agent's connections to itself, and
// those that go through the daemon.
type Traffic struct {
	Flow
	Amounts
}

// TakeTraffic visits the datagrams and the closed connections that no process has taken yet.
func (g *Guard) TakeTraffic(visit func(Traffic)) error {
	err := eachInBatches(g.maps[bpf.GuardMapTraffic].BatchLookupAndDelete, func(key *bpf.GuardTrafficKey, row *bpf.GuardTrafficRow) {
		traffic := Traffic{
			Flow{Proto: policy.Proto(key.Proto), Name: unix.ByteSliceToString(row.Name[:]), Comm: unix.ByteSliceToString(key.Comm[:]), Inbound: key.Inbound != 0},
			fromAmounts(row.Amounts),
		}
		if key.Level != uint8(bpf.GuardTrafficLevelTRAFFIC_CLASS) {
			traffic.Peer = fromEndpoint(key.Peer)
		}
		if traffic.Amounts != (Amounts{}) {
			visit(traffic)
		}
	})
	if err != nil {
		return fmt.Errorf("read the counts of traffic: %w", err)
	}
	return nil
}

func fromAmounts(raw bpf.GuardAmounts) Amounts {
	return Amounts{raw.Connections, raw.Sent, raw.Received}
}

// TakeOpened reports whether a TCP connection has opened since the last call.
func (g *Guard) TakeOpened() bool {
	var opened uint32
	m := g.maps[bpf.GuardMapTrafficOpened]
	if err := m.Lookup(uint32(0), &opened); err != nil || opened != 0 {
		_ = m.Put(uint32(0), uint32(0)) // a failure only makes the next call say true as well
		return true
	}
	return false
}

// Followed reads how much has been taken of each followed connection, by its socket's cookie. When
// one closes, the programs count only the rest, and stop following it.
func (g *Guard) Followed() (map[uint64]Amounts, error) {
	taken := map[uint64]Amounts{}
	err := eachInBatches(g.maps[bpf.GuardMapTrafficTaken].BatchLookup, func(cookie *uint64, raw *bpf.GuardAmounts) { taken[*cookie] = fromAmounts(*raw) })
	return taken, err
}

// Follow starts to follow a connection, and reports whether there was room.
func (g *Guard) Follow(cookie uint64) bool {
	return g.maps[bpf.GuardMapTrafficTaken].Update(cookie, &bpf.GuardAmounts{}, ebpf.UpdateNoExist) == nil
}

// MarkTaken records a followed connection's totals as taken. It reports false if the connection has
// closed meanwhile, in which case the programs have counted them.
func (g *Guard) MarkTaken(cookie uint64, totals Amounts) (bool, error) {
	raw := bpf.GuardAmounts{Connections: totals.Connections, Sent: totals.Sent, Received: totals.Received}
	err := g.maps[bpf.GuardMapTrafficTaken].Update(cookie, &raw, ebpf.UpdateExist)
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Unfollow forgets a connection that closed without the programs' noticing.
func (g *Guard) Unfollow(cookie uint64) error {
	return remove(g.maps[bpf.GuardMapTrafficTaken], cookie)
}

// Flow returns the flow that an open connection counts for. It reports false for one that does not
// count, or has yet to pass the name check.
func (s *SocketState) Flow(id SocketID) (Flow, bool) {
	flow := Flow{Proto: policy.TCP, Peer: s.Destination(id), Comm: s.Process().Comm, Inbound: s.Inbound()}
	if flow.Inbound {
		flow.Peer = netip.AddrPortFrom(id.Peer.Addr(), id.Local.Port())
	} else if s.raw.GrantId != 0 {
		flow.Name = s.Name()
	}
	return flow, s.raw.Phase == uint8(bpf.GuardPhasePHASE_ADMITTED) && s.raw.Own == 0 && !s.Redirected()
}
