package loader

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/bpf/machine"
	"github.com/egressd/egressd/policy"
)

// Attempt is a way out through this machine.
type Attempt uint8

// The attempts.
const (
	UnixSocket = Attempt(machine.HooksAttemptATTEMPT_UNIX_SOCKET)
	Protocol   = Attempt(machine.HooksAttemptATTEMPT_PROTOCOL) // a socket family or option
	Trace      = Attempt(machine.HooksAttemptATTEMPT_TRACE)
	CgroupMove = Attempt(machine.HooksAttemptATTEMPT_CGROUP)
	Capability = Attempt(machine.HooksAttemptATTEMPT_CAPABILITY) // the process was killed for holding one
)

// LocalEvent reports one attempt.
type LocalEvent struct {
	Time time.Duration // since boot
	Process
	Attempt Attempt
	Verdict policy.Verdict
	// Socket is the name of a Unix socket, and Denied says that a deny rule refused it.
	Socket string
	Denied bool
	// Holder is the program that holds the socket, or that was to be traced.
	Holder       string
	Capabilities uint64
	// Lost counts the events before this one that found the ring buffer full.
	Lost uint64
}

// LocalEventReader reads their ring buffer, which keeps what came while no daemon was running.
type LocalEventReader struct {
	ring   *ringbuf.Reader
	record ringbuf.Record
}

// LocalEvents returns the guard's reader. There must be only one.
func (g *Guard) LocalEvents() (*LocalEventReader, error) {
	ring, err := ringbuf.NewReader(g.maps[bpf.GuardMapLocalEvents])
	if err != nil {
		return nil, fmt.Errorf("open the ring buffer of local events: %w", err)
	}
	return &LocalEventReader{ring: ring}, nil
}

// Next waits for an event. After Drain it returns those that remain, and then io.EOF.
func (r *LocalEventReader) Next() (LocalEvent, error) {
	if err := r.ring.ReadInto(&r.record); errors.Is(err, ringbuf.ErrFlushed) || errors.Is(err, ringbuf.ErrClosed) {
		return LocalEvent{}, io.EOF
	} else if err != nil {
		return LocalEvent{}, err
	}
	raw, _, err := cutStruct[machine.HooksLocalEvent](r.record.RawSample)
	event := LocalEvent{
		Time: time.Duration(raw.Time), Process: Process{PID: raw.Pid, UID: raw.Uid, Comm: unix.ByteSliceToString(raw.Comm[:])},
		Attempt: Attempt(raw.Attempt), Verdict: verdictOf(raw.Outcome), Denied: raw.Outcome == uint8(machine.HooksOutcomeOUTCOME_DENIED),
		Holder: unix.ByteSliceToString(raw.Holder.Name[:]), Capabilities: uint64(raw.Capabilities), Lost: uint64(raw.Lost),
	}
	if event.Attempt == UnixSocket {
		event.Socket = fromSocketName(raw.Socket.Bytes[:])
	}
	return event, err
}

// Drain ends the wait of Next.
func (r *LocalEventReader) Drain() error { return r.ring.Flush() }

// Close releases the reader.
func (r *LocalEventReader) Close() error { return r.ring.Close() }
