package loader

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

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

// EventReader reads the ring buffer, which keeps what came while no daemon was running.
type EventReader struct {
	ring   *ringbuf.Reader
	record ringbuf.Record
	failed bool // the last call did
}

// retryDelay keeps a failure that lasts from using up a processor.
const retryDelay = 100 * time.Millisecond

// Events returns the guard's reader. There must be only one.
func (g *Guard) Events() (*EventReader, error) {
	ring, err := ringbuf.NewReader(g.maps[bpf.GuardMapEvents])
	if err != nil {
		return nil, fmt.Errorf("open the ring buffer: %w", err)
	}
	return &EventReader{ring: ring}, nil
}

// Next waits for an event. After Drain it returns those that remain, and then io.EOF. Any other
// error costs at most one event, and the caller should call it again.
func (r *EventReader) Next() (Event, error) {
	if r.failed {
		time.Sleep(retryDelay)
	}
	err := r.ring.ReadInto(&r.record)
	if errors.Is(err, ringbuf.ErrFlushed) || errors.Is(err, ringbuf.ErrClosed) {
		return Event{}, io.EOF
	}
	if r.failed = err != nil; r.failed {
		return Event{}, fmt.Errorf("read the ring buffer: %w", err)
	}
	raw, name, err := cutStruct[bpf.GuardEvent](r.record.RawSample)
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
	if event.Proto == policy.Unix {
		if abstract, found := strings.CutPrefix(event.Name, "\x00"); found {
			event.Name = "@" + abstract
		}
		event.Name = strings.TrimRight(event.Name, "\x00")
	}
	return event, nil
}

// Drain ends the wait of Next.
func (r *EventReader) Drain() error { return r.ring.Flush() }

// Close releases the reader.
func (r *EventReader) Close() error { return r.ring.Close() }

// cutStruct copies a C structure off the front of data.
func cutStruct[T any](data []byte) (value T, rest []byte, err error) {
	size := int(unsafe.Sizeof(value))
	if len(data) < size {
		return value, nil, fmt.Errorf("the kernel gave %d bytes for a %T", len(data), value)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), size), data)
	return value, data[size:], nil
}

// Counters are the kernel's counts since the guard was pinned.
type Counters struct {
	Allowed uint64 // connections
	Lost    uint64 // events that found the ring buffer full
}

// Counters reads the counters.
func (g *Guard) Counters() (counters Counters, err error) {
	for which, total := range map[bpf.GuardCounter]*uint64{
		bpf.GuardCounterCOUNTER_ALLOWED: &counters.Allowed, bpf.GuardCounterCOUNTER_LOST: &counters.Lost,
	} {
		var perCPU []uint64
		if err := g.maps[bpf.GuardMapCounters].Lookup(which, &perCPU); err != nil {
			return counters, fmt.Errorf("read the counters: %w", err)
		}
		for _, count := range perCPU {
			*total += count
		}
	}
	return counters, nil
}

// TakeLost returns how many events were lost since any daemon of this guard last asked.
func (g *Guard) TakeLost() (lost uint64, err error) {
	counters, err := g.Counters()
	if err != nil {
		return 0, err
	}
	if switches, _, err := g.current(); err != nil || switches.LostReported >= counters.Lost {
		return 0, err
	}
	err = g.changeSwitches(func(switches *bpf.GuardSwitches) error {
		lost = counters.Lost - min(counters.Lost, switches.LostReported)
		switches.LostReported += lost
		return nil
	})
	return lost, err
}
