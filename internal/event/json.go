package event

import (
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// stamp opens the JSON form of every kind of event. The history relies on the time coming first.
type stamp struct {
	Time   string `json:"time"`
	First  string `json:"first,omitempty"`
	Cgroup string `json:"cgroup"`
	Guard  string `json:"guard,omitempty"`
}

// Record is the JSON form of a decision. Its fields are in the order in which they are written.
type Record struct {
	stamp
	Verdict     *policy.Verdict `json:"verdict"`
	Reason      policy.Reason   `json:"reason"`
	Proto       policy.Proto    `json:"proto"`
	Host        string          `json:"host"`
	Addr        netip.Addr      `json:"addr"`
	Port        uint16          `json:"port"`
	Method      string          `json:"method,omitempty"`
	Path        string          `json:"path,omitempty"`
	Inspected   bool            `json:"inspected,omitempty"`
	Upgrade     bool            `json:"upgrade,omitempty"`
	Nameless    bool            `json:"nameless,omitempty"`
	Holder      string          `json:"holder,omitempty"`
	PID         uint32          `json:"pid"`
	Comm        string          `json:"comm"`
	UID         uint32          `json:"uid"`
	Rule        string          `json:"rule"`
	Source      string          `json:"source"`
	Quiet       bool            `json:"quiet,omitempty"`
	ManagedOnly bool            `json:"managed_only,omitempty"`
	Foreign     bool            `json:"foreign_policy,omitempty"`
	Narrow      bool            `json:"narrow,omitempty"`
	Note        string          `json:"note,omitempty"`
	Count       uint64          `json:"count"`
}

type changeRecord struct {
	stamp
	Change
}

type trafficRecord struct {
	stamp
	Verdict policy.Verdict `json:"verdict"`
	Reason  policy.Reason  `json:"reason,omitzero"` // only ever "inbound"
	Proto   policy.Proto   `json:"proto"`
	Host    string         `json:"host"`
	Addr    netip.Addr     `json:"addr,omitzero"`
	Port    uint16         `json:"port"`
	Comm    string         `json:"comm"`
	Traffic
}

type lossRecord struct {
	Time string `json:"time,omitempty"`
	Lost uint64 `json:"lost"`
}

// Record escapes the text itself, beyond what JSON asks, so that it is still harmless once a
// tool such as jq has decoded it.
func (e Event) Record() Record {
	return Record{
		stamp:   stamp{e.Time.UTC().Format(TimeLayout), optionalTime(e.First), printable.String(e.Cgroup), printable.String(e.Guard)},
		Verdict: &e.Verdict, Reason: e.Reason, Proto: e.Proto,
		Host: printable.String(e.Host), Addr: e.Addr.WithZone(""), Port: e.Port,
		Method: printable.String(e.Method), Path: printable.String(e.Path), Holder: printable.String(e.Holder),
		PID: e.PID, Comm: printable.String(e.Comm), UID: e.UID,
		Rule: printable.String(e.Rule), Source: printable.String(e.Source),
		Narrow: e.Narrow, Note: printable.String(e.Note),
		Inspected: e.Inspected, Upgrade: e.Upgrade, Nameless: e.Nameless, Quiet: e.Quiet, ManagedOnly: e.ManagedOnly, Foreign: e.ForeignPolicy,
		Count: e.Times(),
	}
}

func optionalTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(TimeLayout)
}

// MarshalJSON implements json.Marshaler.
func (e Event) MarshalJSON() ([]byte, error) {
	switch r := e.Record(); {
	case e.Lost > 0:
		return json.Marshal(lossRecord{optionalTime(e.Time), e.Lost})
	case e.IsChange():
		return json.Marshal(changeRecord{r.stamp, Change{e.Change.Action, printable.String(e.Change.Detail), printable.String(e.Change.By)}})
	case e.IsTraffic():
		return json.Marshal(trafficRecord{r.stamp, policy.Allow, r.Reason, r.Proto, r.Host, r.Addr, r.Port, r.Comm, e.Traffic})
	default:
		return json.Marshal(r)
	}
}

// UnmarshalJSON implements json.Unmarshaler. It ignores keys that it does not know.
func (e *Event) UnmarshalJSON(data []byte) error {
	var r struct {
		Record
		Change
		Traffic
		Lost uint64 `json:"lost"`
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return err
	}
	*e = Event{
		Cgroup: r.Cgroup, Guard: r.Guard, Reason: r.Reason, Proto: r.Proto,
		Host: r.Host, Addr: r.Addr.WithZone(""), Port: r.Port, Method: r.Method, Path: r.Path, Holder: r.Holder,
		PID: r.PID, Comm: r.Comm, UID: r.UID, Rule: r.Rule, Source: r.Source,
		Narrow: r.Narrow, Note: r.Note,
		Inspected: r.Inspected, Upgrade: r.Upgrade, Nameless: r.Nameless, Quiet: r.Quiet, ManagedOnly: r.ManagedOnly, ForeignPolicy: r.Foreign,
		Count:  r.Count,
		Change: r.Change, Traffic: r.Traffic,
	}
	switch {
	case r.Lost > 0:
		*e = Event{Cgroup: r.Cgroup, Lost: r.Lost}
	case e.IsChange():
		e.Verdict = policy.Allow
	case r.Verdict == nil:
		return errors.New(`not an event: it has none of "verdict", "lost" and "change"`)
	default:
		e.Verdict = *r.Verdict
	}
	return errors.Join(readTime(&e.Time, r.Time), readTime(&e.First, r.First))
}

func readTime(into *time.Time, text string) error {
	if text == "" {
		return nil
	}
	return into.UnmarshalText([]byte(text))
}
