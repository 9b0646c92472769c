package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/policy"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func sent(host, program string, bytes uint64) event.Event {
	return event.Event{
		Time: noon, Verdict: policy.Allow, Proto: policy.TLS, Host: host, Port: 443, Comm: program,
		Traffic: event.Traffic{Connections: 1, Sent: bytes, Received: 5},
	}
}

func TestOutcome(t *testing.T) {
	hub := event.NewHub()
	finish := Watch(hub)
	hub.Publish(sent("a.example", "curl", 10))
	hub.Publish(sent("a.example", "git", 20))
	hub.Publish(event.Event{Time: noon, Proto: policy.DNS, Host: "\x1b.example", Port: 53, Quiet: true, Count: 2})
	outcome := finish()
	var got strings.Builder
	if err := outcome.WriteReport(&got); err != nil || outcome.Refused() {
		t.Error(err, outcome.Refused())
	}
	const times = `"first":"2027-01-02T12:00:00.000Z","last":"2027-01-02T12:00:00.000Z"`
	want := `{"host":"a.example","port":443,"connections":2,"sent":30,"received":10,"refused":0,"audited":0,` + times + `,"programs":["curl","git"]}
{"host":"\\x1b.example","port":53,"connections":0,"sent":0,"received":0,"refused":2,"audited":0,` + times + "}\n"
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestAFloodOfRefusalsTakesNoRowFromTraffic(t *testing.T) {
	r := Report{By: ByHost, Limit: 10}
	for i := range 100 {
		r.Add(event.Event{Host: strconv.Itoa(i)})
	}
	r.Add(sent("upload.example", "curl", 1000))
	if rows := r.sorted(); len(rows) != 12 || rows[0].name != "upload.example" || rows[1].refused != 90 {
		t.Errorf("%d rows, from %+v", len(rows), rows[0])
	}
}

// BenchmarkMonth reports on 30 days of 20 runs each. A run lasts two hours, reaches 30 hosts with
// two programs, and is refused 20 others.
func BenchmarkMonth(b *testing.B) {
	root := b.TempDir()
	for run := range 30 * 20 {
		hub, start := event.NewHub(), time.Now().Add(-time.Duration(run)*72*time.Minute)
		guard := history.Guard{Cgroup: fmt.Sprintf("user.slice/%s%d-abcdef", cgroup.RunPrefix, run), Name: "project"}
		recorder := history.Keep(guard.In(root), hub, func(err error) { b.Error(err) })
		for minute := 0; minute < 120; minute += 10 {
			for host := range 80 {
				e := sent(fmt.Sprintf("host%d.example.com", host/2), []string{"claude", "curl"}[host%2], 123_456)
				if host >= 60 {
					e = event.Event{Proto: policy.DNS, Host: fmt.Sprintf("refused%d.example.com", host), Port: 53, Comm: "node"}
				}
				e.Time, e.Cgroup, e.Guard = start.Add(time.Duration(minute)*time.Minute), guard.Cgroup, guard.Name
				hub.Publish(e)
			}
			hub.Flush()
		}
		recorder.Close()
	}
	for b.Loop() {
		folders, err := history.List(root, 0)
		if err != nil {
			b.Fatal(err)
		}
		if r, err := Read(folders, history.Window{}, ByHost); err != nil || len(r.rows) != 50 || r.Print(io.Discard) != nil {
			b.Fatal(err)
		}
	}
}
