package advice

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/internal/event"

	"github.com/google/go-cmp/cmp"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

var sample = event.Event{
	Time: time.Date(2027, 1, 2, 10, 0, 0, 123e6, time.UTC), Cgroup: "agent.slice", Proto: policy.DNS,
	Host: "evil.example", Port: 53, PID: 4211, Comm: "curl", UID: 1000, Count: 1,
}

const sampleFields = `"time":"2027-01-02T10:00:00.123Z","cgroup":"agent.slice","verdict":"deny","reason":"unlisted",` +
	`"proto":"dns","host":"evil.example","addr":"","port":53,"pid":4211,"comm":"curl","uid":1000,"rule":"","source":"","count":1`

func lookup(host string) event.Event { return event.Event{Proto: policy.DNS, Host: host, Port: 53} }

func printed(t *testing.T, format Format, events ...event.Event) string {
	t.Helper()
	var out strings.Builder
	for _, e := range events {
		if err := NewPrinter(&out, format).Print(e); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}

func TestJSONBothWays(t *testing.T) {
	for want, e := range map[string]event.Event{"{" + sampleFields + "}\n": sample, `{"lost":3}` + "\n": {Lost: 3}} {
		got := printed(t, JSON, e)
		var back event.Event
		if err := json.Unmarshal([]byte(got), &back); err != nil || got != want || back != e {
			t.Errorf("%s read back as %+v, %v", got, back, err)
		}
	}
	for _, text := range []string{`{}`, `{"verdict":"maybe"}`, `{"verdict":"deny","time":"noon"}`} {
		if json.Unmarshal([]byte(text), new(event.Event)) == nil {
			t.Errorf("%s was read as an event", text)
		}
	}
}

func TestLogLine(t *testing.T) {
	want := `{"level":"warn",` + sampleFields +
		`,"remedy":"sudo egressd allow evil.example","message":"deny dns evil.example: unlisted"}` + "\n"
	if diff := cmp.Diff(want, printed(t, Log, sample)); diff != "" {
		t.Error(diff)
	}
	for part, e := range map[string]event.Event{
		`"level":"info"`: {Verdict: policy.Audit}, `"level":"warn"`: {Verdict: policy.Ask}, `"lost":3`: {Lost: 3},
	} {
		if got := printed(t, Log, e); !strings.Contains(got, part) {
			t.Errorf("no %s in %s", part, got)
		}
	}
}

func TestPlainLines(t *testing.T) {
	events := []event.Event{
		refusal(policy.ReasonUnlisted, policy.DNS, "evil.example", "", 53),
		refusal(policy.ReasonPort, policy.TCP, "git.example", "192.0.2.7", 22),
		refusal(policy.ReasonFloor, policy.TCP, "", "fe80::77", 80),
		refusal(policy.ReasonInbound, policy.TCP, "", "192.0.2.9", 3000),
		refusal(policy.ReasonName, policy.TLS, "", "192.0.2.7", 443),
		{Reason: policy.ReasonDeny, Proto: policy.DNS, Host: "p.example", Rule: "p.example", Source: "p.toml:4"},
		{Reason: policy.ReasonDeny, Proto: policy.DNS, Host: "q.example", Rule: "q.example", Source: "--deny"},
		{Lost: 12},
	}
	for i := range events {
		events[i].Time, events[i].Comm, events[i].PID = time.Date(2027, 1, 2, 10, 0, i, 0, time.Local), "curl", 42
	}
	events[1].Verdict, events[1].Count = policy.Audit, 3
	want := `Jan 02 10:00:00  deny   unlisted     dns    evil.example                            curl[42]              sudo egressd allow evil.example
Jan 02 10:00:01  audit  port         tcp    git.example:22 (192.0.2.7)              curl[42] x3           sudo egressd allow git.example:22
Jan 02 10:00:02  deny   floor        tcp    [fe80::77]:80                           curl[42]              # a link-local or cloud metadata address, which nothing can allow
Jan 02 10:00:03  deny   inbound      tcp    port 3000 from 192.0.2.9                curl[42]              # add 3000 to listen = [...] in the policy, then: sudo egressd reload
Jan 02 10:00:04  deny   name         tls    192.0.2.7:443                           curl[42]              # no name could be read; a tcp:// rule skips the name check
Jan 02 10:00:05  deny   deny         dns    p.example                               curl[42]              sudo egressd forget p.example  # p.toml:4
Jan 02 10:00:06  deny   deny         dns    q.example                               curl[42]              # q.example from --deny
lost 12 events that came faster than they could be read
`
	if diff := cmp.Diff(want, printed(t, Plain, events...)); diff != "" {
		t.Error(diff)
	}
}

func TestNameGuard(t *testing.T) {
	var out strings.Builder
	p := NewPrinter(&out, Plain)
	p.NameGuard = true
	if err := p.Print(sample); err != nil || !strings.HasSuffix(out.String(), "allow --cgroup agent.slice evil.example\n") {
		t.Error(out.String(), err)
	}
}

func TestSummary(t *testing.T) {
	var s Summary
	var out strings.Builder
	s.Add(event.Event{Verdict: policy.Allow})
	if s.Print(&out, Aim{}); out.Len() > 0 {
		t.Errorf("with no denials: %q", &out)
	}
	s.Add(refusal(policy.ReasonFloor, policy.TCP, "", "169.254.77.5", 80))
	asked := sample
	asked.Verdict, asked.Count = policy.Ask, 2
	s.Add(sample)
	s.Add(asked)
	s.Print(&out, Aim{})
	want := `egressd: refused 4 attempts
  3x  unlisted  dns  evil.example     curl  sudo egressd allow evil.example
  1x  floor     tcp  169.254.77.5:80        # a link-local or cloud metadata address, which nothing can allow
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestSummaryKeepsProgramsApartAndLeavesOutWhatIsSettled(t *testing.T) {
	var s Summary
	quiet, asked, node := sample, lookup("approved.example"), sample
	quiet.Quiet, asked.Verdict, node.Comm = true, policy.Ask, "node"
	for _, e := range []event.Event{quiet, asked, event.Changed(event.Approve, "approved.example", "root")} {
		s.Add(e)
	}
	var out strings.Builder
	if s.Print(&out, Aim{}); s.Refused() || out.Len() > 0 {
		t.Errorf("refused: %t, %q", s.Refused(), &out)
	}
	s.Add(sample)
	s.Add(node)
	s.Print(&out, Aim{})
	want := `egressd: refused 2 attempts
  1x  unlisted  dns  evil.example  curl  sudo egressd allow evil.example
  1x  unlisted  dns  evil.example  node  sudo egressd allow evil.example
`
	if diff := cmp.Diff(want, out.String()); diff != "" || !s.Refused() {
		t.Error(s.Refused(), diff)
	}

	var edited policy.Layer
	err := edited.Add(policy.AllowList, "*.evil.example", policy.Source{})
	p, buildErr := policy.New(edited)
	if err != nil || buildErr != nil {
		t.Fatal(err, buildErr)
	}
	asked.Host = "www.evil.example"
	s.Add(asked)
	s.Settle(p)
	out.Reset()
	if s.Print(&out, Aim{}); strings.Count(out.String(), "# allowed since\n") != 2 || strings.Contains(out.String(), "www") {
		t.Errorf("after the edit:\n%s", &out)
	}
}

func TestSummaryOfAFlood(t *testing.T) {
	var s Summary
	var out strings.Builder
	for i := range 5000 {
		s.Add(lookup(strconv.Itoa(i) + ".example"))
	}
	s.Add(event.Event{Lost: 9})
	s.Print(&out, Aim{})
	text := out.String()
	if len(s.rows) > maxSummarised || !strings.Contains(text, "refused 5000 attempts; lost 9") || !strings.Contains(text, "and 4990 more") {
		t.Errorf("%d rows:\n%s", len(s.rows), text)
	}
}

func FuzzEachEventIsOneHarmlessLine(f *testing.F) {
	for _, seed := range []string{"a\nb", "\x1b[2J\u009b", "\u202e\xff", `"\`, "a b\t"} {
		f.Add(seed, uint8(policy.ReasonDeny))
	}
	f.Fuzz(func(t *testing.T, text string, reason uint8) {
		e := event.Event{Reason: policy.Reason(int(reason) % len(policy.ReasonWords)), Proto: policy.Unix}
		e.Cgroup, e.Host, e.Comm, e.Rule, e.Source = text, text, text, text, text
		e.Guard, e.Method, e.Path, e.Holder = text, text, text, text
		for _, format := range []Format{Plain, JSON, Log} {
			line := strings.TrimSuffix(printed(t, format, e), "\n")
			if line != printable.String(line) {
				t.Errorf("format %d: %q", format, line)
			}
			var back event.Event
			if format != Plain && (json.Unmarshal([]byte(line), &back) != nil || back.Comm != printable.String(text)) {
				t.Errorf("format %d: %q read back as %+v", format, line, back)
			}
		}
		var s Summary
		var out strings.Builder
		s.Add(e)
		if s.Print(&out, Aim{}); out.String() != printable.Lines(out.String()) || strings.Count(out.String(), "\n") != 2 {
			t.Errorf("summary %q", &out)
		}
	})
}
