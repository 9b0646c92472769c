// Package event carries a guard's decisions to their readers: it folds repeats, and counts what a
// slow reader misses.
package event

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/policy"
)

// TimeLayout is RFC 3339 with a fixed number of digits, so that times sort as text.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// Event is one decision, or Count repeats of it. Three other kinds of record share the type:
// a loss, a change to the guard, and a sum of allowed traffic.
type Event struct {
	Time time.Time
	// First is the time of the earliest repeat, where the history has folded several into one.
	First  time.Time
	Cgroup string
	// Guard is the name that people know the guard by, if it has one: a run's name, or a pod.
	Guard   string
	Verdict policy.Verdict
	Reason  policy.Reason
	Proto   policy.Proto
	// Host is a name as the agent gave it, or the path of a Unix socket.
	Host string
	// Addr and Port are the destination. For an inbound connection, they are the remote
	// peer's address and the agent's port.
	Addr netip.Addr
	Port uint16
	// Method and Path are those of an HTTP request. Path is percent-encoded, and has no query.
	Method, Path string
	// Inspected says that the policy has the requests to this host and port read.
	Inspected bool
	// Upgrade marks a request that a GET rule does not admit: an upgrade, or a GET with a body.
	Upgrade bool
	// Nameless marks a connection that showed no name. Host is then the name that its address was granted to.
	Nameless bool
	// Holder names the program that listens on a Unix socket.
	Holder string
	PID    uint32
	Comm   string
	UID    uint32
	// Rule is the rule that decided, if one did, and Source is where it came from.
	Rule, Source string
	// Quiet marks a refusal that the policy's quiet list expects.
	Quiet bool
	// ManagedOnly says that only the administrator's file could allow the traffic.
	ManagedOnly bool
	// ForeignPolicy says that the guard's policy file is another tool's, which no command edits.
	ForeignPolicy bool
	// Narrow says that a preset's narrow form is for the host, which no rule should go round.
	Narrow bool
	// Note is what the policy has to say of the host, such as why a preset leaves it out.
	Note  string
	Count uint64

	// Lost, when not zero, makes this a record of that many events that were not delivered.
	Lost uint64
	// Change, when set, makes this a record of a change to the guard. Changed builds one.
	Change Change
	// Traffic, when not zero, makes this a sum of what Comm exchanged with the destination.
	Traffic Traffic
}

// Traffic is an amount of allowed traffic. Sent and Received are in bytes.
type Traffic struct {
	Connections uint64 `json:"connections"`
	Sent        uint64 `json:"sent"`
	Received    uint64 `json:"received"`
}

// Add adds other to t.
func (t *Traffic) Add(other Traffic) {
	t.Connections += other.Connections
	t.Sent += other.Sent
	t.Received += other.Received
}

// Change is something that a person or a controller did to a guard.
type Change struct {
	Action Action `json:"change"`
	// Detail says what changed, such as "allow example.com for 10m".
	Detail string `json:"detail"`
	// By names who did it: a user, the one behind sudo if there is one, or a controller.
	By string `json:"by"`
}

// Action is the kind of a change.
type Action string

// The actions. An edit is any change of the rules or the mode, a reload included.
const (
	Pause   Action = "pause"
	Resume  Action = "resume"
	Approve Action = "approve"
	Refuse  Action = "refuse"
	Edit    Action = "edit"
)

// Changed returns the record of a change. Its verdict is Allow, so that no reader takes it for a refusal.
func Changed(action Action, detail, by string) Event {
	return Event{Verdict: policy.Allow, Change: Change{action, detail, by}}
}

// ProbeName is the program in the events that doctor causes, from which nothing is to be learnt.
const ProbeName = "egressd-doctor"

// Kind tells apart the records that must not crowd each other out.
type Kind int

// The kinds. A loss counts as a decision, since it stands for some.
const (
	KindDecision Kind = iota
	KindTraffic
	KindChange
	Kinds
)

// Kind returns the event's kind.
func (e Event) Kind() Kind {
	switch {
	case e.IsChange():
		return KindChange
	case e.IsTraffic():
		return KindTraffic
	default:
		return KindDecision
	}
}

// Start is the time of the earliest thing that the event stands for.
func (e Event) Start() time.Time {
	if e.First.IsZero() {
		return e.Time
	}
	return e.First
}

// IsChange reports whether the event is the record of a change.
func (e Event) IsChange() bool { return e.Change.Action != "" }

// IsTraffic reports whether the event is a sum of allowed traffic.
func (e Event) IsTraffic() bool { return e.Traffic != Traffic{} }

// Refused reports whether the traffic was stopped. A question counts: it stops the traffic
// unless a person approves.
func (e Event) Refused() bool { return e.Lost == 0 && !e.Verdict.Passes() }

// Times is how many decisions the event stands for: an unset Count means one.
func (e Event) Times() uint64 { return max(e.Count, 1) }
