package loader

import (
	"time"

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

// LocalEvents returns the guard's reader of attempts. There must be only one.
func (g *Guard) LocalEvents() (*Reader[LocalEvent], error) {
	return newReader(g.maps[bpf.GuardMapLocalEvents], parseLocalEvent)
}

func parseLocalEvent(record []byte) (LocalEvent, error) {
	raw, _, err := cutStruct[machine.HooksLocalEvent](record)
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
