package loader

import (
	"net/netip"
	"strings"
	"time"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/policy"
)

// Event is a report from the programs.
type Event struct {
	Time  time.Duration // since boot
	Netns uint64
	Process

	// NewNamespace marks an event with no verdict: the process uses a network namespace in which
	// the daemon does not listen.
	NewNamespace bool

	Verdict policy.Verdict
	Reason  policy.Reason
	Proto   policy.Proto
	Name    string // from a TLS hello, or a Unix socket's path
	Inbound bool
	// Socket.Peer is the destination. Its other fields are complete only if Cut is set.
	Socket SocketID
	// Cut says that the TCP socket will hang until it is destroyed.
	Cut bool
}

// SocketID is what the kernel needs to find one TCP socket.
type SocketID struct {
	Local, Peer netip.AddrPort
	Cookie      uint64
	Device      uint32 // the one that it is bound to
	IPv4        bool   // its family: an IPv6 socket can have IPv4 ends
}

// Events returns the guard's reader. There must be only one.
func (g *Guard) Events() (*Reader[Event], error) {
	return newReader(g.maps[bpf.GuardMapEvents], parseEvent)
}

func parseEvent(record []byte) (Event, error) {
	raw, name, err := cutStruct[bpf.GuardEvent](record)
	if err != nil {
		return Event{}, err
	}
	event := Event{
		Time: time.Duration(raw.Time), Netns: raw.Netns, Process: fromProcess(raw.Who),
		NewNamespace: raw.Kind == uint8(bpf.GuardEventKindEVENT_NAMESPACE),
		Verdict:      policy.Verdict(raw.Verdict), Reason: policy.Reason(raw.Reason), Proto: policy.Proto(raw.Proto),
		Name:    string(name[:min(int(raw.NameLength), len(name))]),
		Inbound: raw.Inbound != 0,
		Socket:  SocketID{fromEndpoint(raw.Local), fromEndpoint(raw.Peer), raw.Socket, raw.BoundDevice, raw.Ipv4Socket != 0},
		Cut:     raw.Kind == uint8(bpf.GuardEventKindEVENT_CUT),
	}
	if event.Proto == policy.Unix { // from the programs of the older schema, before a migration
		if abstract, found := strings.CutPrefix(event.Name, "\x00"); found {
			event.Name = "@" + abstract
		}
		event.Name = strings.TrimRight(event.Name, "\x00")
	}
	return event, nil
}
