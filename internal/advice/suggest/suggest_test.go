package suggest

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// audited reads "reason proto host addr port", with "-" for an empty field.
func audited(t *testing.T, text string) event.Event {
	t.Helper()
	f := strings.Fields(text)
	e := event.Event{Verdict: policy.Audit, Host: strings.TrimPrefix(f[2], "-"), Comm: "curl"}
	if e.Reason.UnmarshalText([]byte(f[0])) != nil || e.Proto.UnmarshalText([]byte(f[1])) != nil {
		t.Fatalf("bad event %q", text)
	}
	e.Addr, _ = netip.ParseAddr(f[3])
	port, _ := strconv.Atoi(f[4])
	e.Port = uint16(port)
	return e
}

func layerOf(t *testing.T, lists map[policy.List][]string) *policy.Layer {
	t.Helper()
	var layer policy.Layer
	for list, rules := range lists {
		for _, rule := range rules {
			if err := layer.Add(list, rule, policy.Source{}); err != nil {
				t.Fatal(err)
			}
		}
	}
	return &layer
}

type file struct {
	Mode                string
	Allow, Deny, Exempt []string
}

func suggestion(t testing.TB, current *policy.Layer, events ...event.Event) (parsed file, text string) {
	t.Helper()
	var b Builder
	for _, e := range events {
		b.Add(e)
	}
	var out strings.Builder
	base := Base{Name: "policy.toml"}
	if current != nil {
		base, _ = Rewritten([]policy.Layer{*current})
	}
	if err := b.Print(&out, base); err != nil {
		t.Fatal(err)
	}
	if err := toml.Unmarshal([]byte(out.String()), &parsed); err != nil || parsed.Mode != "lock" {
		t.Fatalf("%v in\n%s", err, &out)
	}
	return parsed, out.String()
}

func TestAFlagsSecretIsNamedAndLeftOut(t *testing.T) {
	ofFlag, _ := policy.ParseSecret("FLAG=a.test", policy.Source{File: "--secret"})
	ofFile, _ := policy.ParseSecret("FILE=b.test", policy.Source{File: "policy.toml"})
	_, text := suggestion(t, &policy.Layer{Secrets: []policy.Secret{ofFlag, ofFile}})
	if !strings.Contains(text, "Left out: the secret FLAG") || strings.Contains(text, "[secrets.FLAG]") || !strings.Contains(text, "[secrets.FILE]") {
		t.Errorf("got\n%s", text)
	}
}

func TestRules(t *testing.T) {
	const lookup = "unlisted dns a.test - 53; "
	for _, c := range []struct{ name, events, allow, exempt string }{
		{"only looked up", lookup, "a.test", ""},
		{"web", lookup + "unlisted tcp a.test 192.0.2.1 443; unlisted tcp A.test. 192.0.2.2 80", "a.test", ""},
		{"ssh alone", lookup + "unlisted tcp a.test 192.0.2.1 22", "a.test:22", ""},
		{"ssh and web", lookup + "unlisted tcp a.test 192.0.2.1 22; unlisted tcp a.test 192.0.2.1 443", "a.test a.test:22", ""},
		{"QUIC", lookup + "unlisted udp a.test 192.0.2.1 443; unlisted tcp a.test 192.0.2.1 443", "a.test", ""},
		{"UDP alone", lookup + "unlisted udp a.test 192.0.2.1 443", "udp://a.test:443", ""},
		{"address", "unlisted tcp - 192.0.2.1 443; name tls b.test 192.0.2.1 443", "192.0.2.1:443", ""},
		{"ping covers ports", "unlisted tcp - 192.0.2.1 22; unlisted icmp - 192.0.2.1 0", "192.0.2.1", ""},
		{"another name", "name http b.test 192.0.2.1 80", "b.test", ""},
		{"private name", lookup + "private dns a.test - 53; private tcp a.test 10.0.0.5 443", "", "a.test:443"},
		{"private lookup", lookup + "private dns a.test 10.0.0.5 53", "", "a.test"},
		{"loopback", "private tcp - 127.0.0.1 5432; private tcp - ::1 5432", "", "localhost:5432"},
		{"a way out", "unix-socket unix /var/run/docker.sock - 0", "", ""},
		{"floor", lookup + "floor tcp a.test 169.254.77.5 80; floor dns metadata - 53", "", ""},
		{"denied", lookup + "deny tcp a.test 192.0.2.1 22", "", ""},
		{"search suffix", "unlisted dns a.test.corp.test - 53; unlisted tcp a.test 192.0.2.1 443", "a.test", ""},
		{"no rule fits", "name tls - 192.0.2.1 443; unlisted dns *.test - 53; protocol other - - 0", "", ""},
	} {
		var events []event.Event
		for text := range strings.SplitSeq(strings.TrimSuffix(c.events, "; "), ";") {
			events = append(events, audited(t, text))
		}
		for range 2 {
			if got, text := suggestion(t, nil, events...); strings.Join(got.Allow, " ") != c.allow || strings.Join(got.Exempt, " ") != c.exempt {
				t.Errorf("%s:\n%s", c.name, text)
			}
			slices.Reverse(events)
		}
	}
}

func TestTheUsersFileIsKept(t *testing.T) {
	const before = `# The team's list.
mode = "audit" # until Friday
presets = ["pypi"]
allow = [
  "old.test",   # for the build
  "gitlab.com", # takes uploads
]
deny = ["bad.test"]

# Left out: what an earlier suggestion said
`
	layer, _, err := config.Parse("policy.toml", []byte(before), false)
	var flags policy.Layer
	if err := errors.Join(err, flags.Add(policy.DenyList, "worse.test", policy.Source{File: "--deny"})); err != nil {
		t.Fatal(err)
	}
	git := audited(t, "unlisted tcp github.com 192.0.2.1 22")
	git.Comm, git.Count = "ssh\n\"x\",", 3
	var b Builder
	for _, e := range []event.Event{git, {Lost: 2}, {Verdict: policy.Allow, Proto: policy.DNS, Host: "fine.test"}} {
		b.Add(e)
	}
	for _, text := range []string{
		"unlisted dns github.com - 53", "unlisted dns old.test - 53", "protocol udp old.test 192.0.2.1 443",
		"unlisted dns pypi.org - 53", "inbound tcp - 192.0.2.9 3000", "name tls - 192.0.2.1 443",
	} {
		b.Add(audited(t, text))
	}
	var got strings.Builder
	if err := b.Print(&got, Base{"policy.toml", []byte(before), []policy.Layer{layer, flags}}); err != nil {
		t.Fatal(err)
	}
	want := `# The team's list.
mode = "lock" # until Friday
presets = ["pypi"]
allow = [
  "old.test",   # for the build
  "gitlab.com", # takes uploads
  "github.com:22", # 3 attempts and 1 lookup by curl, ssh\n\"x\",; takes uploads
]
deny = ["bad.test",
  "worse.test", # from --deny
]

listen = [
  3000, # 1 attempt by curl; opens the port to other machines
]
# Suggested by egressd. Rules with a count are new: the agent chose those hosts, so keep only the ones that you know.
# Left out: 2 events lost in a flood, so the list may be short.
# Left out: udp old.test:443 (192.0.2.1), 1 attempt by curl: likely QUIC, which falls back to TCP with no rule
# Left out: tls 192.0.2.1:443, 1 attempt by curl: no name could be read; a tcp:// rule skips the name check
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestManyPathsBecomeTheirFolder(t *testing.T) {
	var events []event.Event
	for i := range 50 {
		e := event.Event{Verdict: policy.Audit, Reason: policy.ReasonPath, Proto: policy.TLS, Host: "a.test", Port: 443, Method: "GET"}
		e.Path = "/packages/p" + strconv.Itoa(i) + "/latest"
		events = append(events, e)
	}
	events[0].Method = "PUT"
	got, text := suggestion(t, layerOf(t, map[policy.List][]string{policy.AllowList: {"GET https://a.test/docs"}}), events...)
	if want := []string{"GET https://a.test/docs", "GET https://a.test/packages", "PUT https://a.test/packages/p0/latest"}; !slices.Equal(got.Allow, want) {
		t.Error(text)
	}
}

func TestNamesThatShareAnAddressEachGetThePort(t *testing.T) {
	carried := event.Event{Verdict: policy.Allow, Proto: policy.TCP, Host: "b.test", Port: 8443, Traffic: event.Traffic{Connections: 1}}
	got, text := suggestion(t, nil, carried,
		audited(t, "unlisted dns a.test - 53"), audited(t, "unlisted dns b.test - 53"), audited(t, "unlisted tcp a.test 192.0.2.1 8443"))
	if !slices.Equal(got.Allow, []string{"a.test:8443", "b.test:8443"}) {
		t.Error(text)
	}
}

func TestRepeatedTrafficCrowdsOutNoName(t *testing.T) {
	var b Builder
	carried := event.Event{Verdict: policy.Allow, Proto: policy.TCP, Host: "busy.test", Port: 443, Traffic: event.Traffic{Sent: 1}}
	for range maxNeeds {
		b.Add(carried)
	}
	carried.Host, carried.Port = "b.test", 8443
	b.Add(carried)
	b.Add(audited(t, "unlisted dns b.test - 53"))
	b.Add(audited(t, "unlisted tcp a.test 192.0.2.1 8443"))
	var out strings.Builder
	if err := b.Print(&out, Base{Name: "policy.toml"}); err != nil || !strings.Contains(out.String(), `"b.test:8443"`) {
		t.Errorf("%v in\n%s", err, &out)
	}
}

func randomWork(random *rand.Rand) (work []policy.Target) {
	for range 1 + random.IntN(12) {
		host := random.IntN(6)
		target := policy.Target{
			Proto: []policy.Proto{policy.TCP, policy.TCP, policy.UDP}[random.IntN(3)],
			Addr:  netip.AddrFrom4([4]byte{[]byte{192, 10}[host%2], 0, 2, byte(host)}),
			Port:  []uint16{22, 80, 8443}[random.IntN(3)],
		}
		if host < 4 {
			target.Host = "h" + strconv.Itoa(host) + ".test"
			work = append(work, policy.Target{Proto: policy.DNS, Host: target.Host, Port: 53})
		}
		work = append(work, target)
	}
	return work
}

func TestAuditedWorkPassesAndNeedsEveryRule(t *testing.T) {
	audit, err := policy.New(policy.Layer{Mode: &policy.Setting[policy.Mode]{Value: policy.ModeAudit}})
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(300) {
		work := randomWork(rand.New(rand.NewPCG(seed, 0)))
		var events []event.Event
		for _, w := range work {
			d := audit.Decide(w)
			events = append(events, event.Event{Verdict: d.Verdict, Reason: d.Reason, Proto: w.Proto, Host: w.Host, Addr: w.Addr, Port: w.Port})
		}
		got, text := suggestion(t, nil, events...)
		passesWithout := func(rule string) bool {
			without := func(rules []string) []string {
				return slices.DeleteFunc(slices.Clone(rules), func(r string) bool { return r == rule })
			}
			p, _ := policy.New(*layerOf(t, map[policy.List][]string{policy.AllowList: without(got.Allow), policy.ExemptList: without(got.Exempt)}))
			return !slices.ContainsFunc(work, func(w policy.Target) bool { return p.Decide(w).Verdict != policy.Allow })
		}
		if !passesWithout("") || slices.ContainsFunc(slices.Concat(got.Allow, got.Exempt), passesWithout) {
			t.Fatalf("seed %d: %v is not covered exactly by\n%s", seed, work, text)
		}
	}
}

func madeUpNames(n int) (b Builder) {
	for i := range n {
		b.Add(event.Event{Proto: policy.DNS, Host: "h" + strconv.Itoa(i) + ".test"})
	}
	return b
}

func TestEndlessNamesAreBounded(t *testing.T) {
	if b := madeUpNames(maxNeeds + 5); len(b.needs) != maxNeeds || b.missed != 5 {
		t.Errorf("%d kept, %d missed", len(b.needs), b.missed)
	}
}

func FuzzAgentCannotWidenTheFile(f *testing.F) {
	for _, host := range []string{"*.test", "a.test:*", "0.0.0.0/0", "a\",\n\"b", "/run/\xff", "unix"} {
		f.Add(host, "]\nmode=\"off\"", uint8(policy.ReasonUnlisted), uint8(policy.TCP))
	}
	f.Fuzz(func(t *testing.T, host, comm string, reason, proto uint8) {
		got, text := suggestion(t, nil, event.Event{
			Host: host, Comm: comm, Port: 22, Reason: policy.Reason(int(reason) % len(policy.ReasonWords)), Proto: policy.Proto(proto % 8),
		})
		rules := slices.Concat(got.Allow, got.Exempt)
		for _, spelled := range rules {
			rule, err := policy.ParseRule(spelled)
			if err != nil || len(rules) > 1 || rule.Pattern.IsWildcard() || rule.Prefix.IsValid() && !rule.Prefix.IsSingleIP() {
				t.Errorf("%v:\n%s", err, text)
			}
		}
	})
}

func BenchmarkWrite(b *testing.B) {
	full := madeUpNames(maxNeeds)
	for b.Loop() {
		if err := full.Print(&strings.Builder{}, Base{Name: "policy.toml"}); err != nil {
			b.Fatal(err)
		}
	}
}
