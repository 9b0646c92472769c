// Package event carries a guard's decisions to their readers: it folds repeats, and counts what a
// slow reader misses.
package event

import (
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// TimeLayout is RFC 3339 with a fixed number of digits, so that times sort as text.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// Event is one decision, or Count repeats of it.
type Event struct {
	Time    time.Time
	Cgroup  string
	Verdict policy.Verdict
	Reason  policy.Reason
	Proto   policy.Proto
	// Host is a name as the agent gave it, or the path of a Unix socket.
	Host string
	// Addr and Port are the destination. For an inbound connection, they are the remote
	// peer's address and the agent's port.
	Addr netip.Addr
	Port uint16
	PID  uint32
	Comm string
	UID  uint32
	// Rule is the rule that decided, if one did, and Source is where it came from.
	Rule, Source string
	Count        uint64
	// Lost, when not zero, makes this a record of that many events that were not delivered.
	Lost uint64
}

// Refused reports whether the traffic was stopped. A question counts: it stops the traffic
// unless a person approves.
func (e Event) Refused() bool { return e.Lost == 0 && !e.Verdict.Passes() }

// Times is how many decisions the event stands for: an unset Count means one.
func (e Event) Times() uint64 { return max(e.Count, 1) }

// Record is the JSON form. Its fields are in the order in which they are written.
type Record struct {
	Time    string          `json:"time"`
	Cgroup  string          `json:"cgroup"`
	Verdict *policy.Verdict `json:"verdict"`
	Reason  policy.Reason   `json:"reason"`
	Proto   policy.Proto    `json:"proto"`
	Host    string          `json:"host"`
	Addr    netip.Addr      `json:"addr"`
	Port    uint16          `json:"port"`
	PID     uint32          `json:"pid"`
	Comm    string          `json:"comm"`
	UID     uint32          `json:"uid"`
	Rule    string          `json:"rule"`
	Source  string          `json:"source"`
	Count   uint64          `json:"count"`
	Lost    uint64          `json:"lost,omitempty"`
}

// Record escapes the text itself, beyond what JSON asks, so that it is still harmless once a
// tool such as jq has decoded it.
func (e Event) Record() Record {
	return Record{
		Time: e.Time.UTC().Format(TimeLayout), Cgroup: printable.String(e.Cgroup),
		Verdict: &e.Verdict, Reason: e.Reason, Proto: e.Proto,
		Host: printable.String(e.Host), Addr: e.Addr.WithZone(""), Port: e.Port,
		PID: e.PID, Comm: printable.String(e.Comm), UID: e.UID,
		Rule: printable.String(e.Rule), Source: printable.String(e.Source), Count: e.Times(),
	}
}

// MarshalJSON implements json.Marshaler.
func (e Event) MarshalJSON() ([]byte, error) {
	if e.Lost > 0 {
		return json.Marshal(map[string]uint64{"lost": e.Lost})
	}
	return json.Marshal(e.Record())
}

// UnmarshalJSON implements json.Unmarshaler. It ignores keys that it does not know.
func (e *Event) UnmarshalJSON(data []byte) error {
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return err
	}
	*e = Event{Cgroup: r.Cgroup, Lost: r.Lost}
	if r.Lost == 0 {
		if r.Verdict == nil {
			return errors.New(`not an event: it has neither "verdict" nor "lost"`)
		}
		*e = Event{
			Cgroup: r.Cgroup, Verdict: *r.Verdict, Reason: r.Reason, Proto: r.Proto,
			Host: r.Host, Addr: r.Addr.WithZone(""), Port: r.Port, PID: r.PID, Comm: r.Comm, UID: r.UID,
			Rule: r.Rule, Source: r.Source, Count: r.Count,
		}
	}
	if r.Time == "" {
		return nil
	}
	return e.Time.UnmarshalText([]byte(r.Time))
}
