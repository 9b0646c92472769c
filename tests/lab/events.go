package lab

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// Event is a line of `egressd tail --json`. It is declared apart from egressd's
// own type, so that the tests notice a change of format.
type Event struct {
	Time    string `json:"time"`
	Cgroup  string `json:"cgroup"`
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	Proto   string `json:"proto"`
	Host    string `json:"host"`
	Addr    string `json:"addr"`
	Port    int    `json:"port"`
	Method  string `json:"method"`
	Path    string `json:"path"`
	Holder  string `json:"holder"`
	PID     int    `json:"pid"`
	Comm    string `json:"comm"`
	UID     int    `json:"uid"`
	Rule    string `json:"rule"`
	Source  string `json:"source"`
	Count   int    `json:"count"`
	Lost    int    `json:"lost"`
}

// Matches reports whether e has every field that is set in pattern.
func (e Event) Matches(pattern Event) bool {
	got, want := reflect.ValueOf(e), reflect.ValueOf(pattern)
	for i := range want.NumField() {
		if !want.Field(i).IsZero() && !want.Field(i).Equal(got.Field(i)) {
			return false
		}
	}
	return true
}

// Events follows a guard's events.
type Events struct {
	guard    *Guard
	tail     *Process
	lastMark int
}

// marker is refused in every mode. A refusal of it shows how far tail has got.
var marker = netip.MustParseAddr("169.254.77.254")

// Tail runs `egressd tail --json` with these flags, and returns once it is
// following. To learn that, it causes a few refusals at the floor: Events leaves
// them out, but the guard's counters and history have them.
func (g *Guard) Tail(flags ...string) *Events {
	g.lab.t.Helper()
	args := append([]string{Binary(), "tail", "--json", "--cgroup", g.Name}, flags...)
	e := &Events{guard: g, tail: g.lab.Outside.Start(args...)}
	e.catchUp()
	return e
}

// Await returns the first event that matches pattern, waiting for it if need be.
func (e *Events) Await(pattern Event) (found Event) {
	t := e.guard.lab.t
	t.Helper()
	if !e.until(func(event Event) bool { found = event; return !isMark(event) && event.Matches(pattern) }, func() {}) {
		want, _ := json.Marshal(pattern)
		t.Fatalf("no event has the fields that are set in\n%s\nfrom %v", want, e.tail)
	}
	return found
}

// All returns the events of everything that has happened so far, less any repeats
// that the daemon is still folding.
func (e *Events) All() []Event {
	e.guard.lab.t.Helper()
	e.catchUp()
	return slices.DeleteFunc(e.printed(), isMark)
}

// None requires that no event so far matches pattern.
func (e *Events) None(pattern Event) {
	e.guard.lab.t.Helper()
	for _, event := range e.All() {
		if event.Matches(pattern) {
			e.guard.lab.t.Fatalf("unexpected event: %+v", event)
		}
	}
}

func isMark(e Event) bool { return e.Addr == marker.String() }

func (e *Events) catchUp() {
	e.guard.lab.t.Helper()
	const firstPort = 1000
	before := firstPort + e.lastMark
	mark := func() {
		e.lastMark++
		_, _ = e.guard.Dial("tcp", At(marker, firstPort+e.lastMark))
	}
	if !e.until(func(event Event) bool { return isMark(event) && event.Port > before }, mark) {
		e.guard.lab.t.Fatalf("a refusal at the floor was not shown by %v", e.tail)
	}
}

// until calls nudge until an event is wanted, or tail or patience ends.
func (e *Events) until(wanted func(Event) bool, nudge func()) (found bool) {
	poll(func() bool {
		running := e.tail.Running()
		if found = slices.ContainsFunc(e.printed(), wanted); !found {
			nudge()
		}
		return found || !running
	})
	return found
}

func (e *Events) printed() (events []Event) {
	for line := range strings.Lines(e.tail.Stdout()) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var event Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			e.guard.lab.t.Fatalf("tail printed %q: %v", line, err)
		}
		events = append(events, event)
	}
	return events
}
