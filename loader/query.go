package loader

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// emptyFrame is the least that the kernel's test run takes: an Ethernet and an IPv4 header.
var emptyFrame = append([]byte{12: 0x08, 14: 0x45}, make([]byte, 19)...)

// querier runs the programs' own decision in the kernel's test run, which sends no packet.
type querier struct {
	mu       sync.Mutex
	programs *Programs // loaded on first use
}

func (q *querier) close() {
	if q.programs != nil {
		q.programs.Close()
	}
}

// Answer is the kernel's verdict. Its Reason is coarser than package policy's: the kernel does
// not know which host a refused address belongs to.
type Answer struct {
	Verdict policy.Verdict
	Reason  policy.Reason
	Relayed bool // the connection would go to the relay
}

// Ask returns what the programs would say to a new connection or a datagram.
func (g *Guard) Ask(transport policy.Proto, to netip.AddrPort, own bool) (Answer, error) {
	return g.ask(&bpf.GuardQuery{Question: bpf.GuardQuestion{
		Peer: toEndpoint(to), Transport: uint8(transport), Own: toFlag(own), Shown: uint8(bpf.GuardShownSHOWN_NOTHING),
	}})
}

// AskAgain returns what the programs will say to an open connection's next packet.
func (g *Guard) AskAgain(id SocketID, state *SocketState) (Answer, error) {
	return g.ask(&bpf.GuardQuery{
		Question: bpf.GuardQuestion{Peer: toEndpoint(id.Peer), LocalPort: id.Local.Port(), Underway: 1},
		Socket:   state.raw,
	})
}

func (g *Guard) ask(query *bpf.GuardQuery) (_ Answer, err error) {
	g.query.mu.Lock()
	defer g.query.mu.Unlock()
	if g.query.programs == nil {
		if g.query.programs, err = g.load(bpf.GuardProgQueryVerdict); err != nil {
			return Answer{}, err
		}
	}
	if err := runQuery(g.query.programs.collection, bpf.GuardProgQueryVerdict, query, emptyFrame); err != nil {
		return Answer{}, fmt.Errorf("ask the kernel for its verdict: %w", err)
	}
	answer := query.Question
	return Answer{policy.Verdict(answer.Verdict), policy.Reason(answer.Reason), answer.Route != uint8(bpf.GuardRouteROUTE_DIRECT)}, nil
}

func runQuery(collection *ebpf.Collection, program string, query *bpf.GuardQuery, frame []byte) error {
	queries := collection.Maps[bpf.GuardMapQueries]
	if err := queries.Put(uint32(0), query); err != nil {
		return err
	}
	if _, err := collection.Programs[program].Run(&ebpf.RunOptions{Data: frame}); err != nil {
		return err
	}
	return queries.Lookup(uint32(0), query)
}
