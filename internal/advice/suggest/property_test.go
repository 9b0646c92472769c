package suggest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomPolicy(random *rand.Rand) string {
	text := fmt.Sprintf("mode = \"audit\" # a comment\ninspect = %t\npresets = [%s]\n", random.IntN(3) == 0, pick(random, "", `"github"`))
	for _, list := range []struct {
		key   string
		rules []string
	}{
		{"allow", []string{"h0.test", "h2.test:22", "h2.test:6000-7000", "GET https://h0.test/docs", "https://h4.test/a", "192.0.2.6:80", "http://h2.test"}},
		{"deny", []string{"h4.test:22", "h3.test", "DELETE https://h2.test/a", "10.0.2.7"}},
		{"exempt", []string{"h1.test:80", "10.0.2.5"}},
		{"quiet", []string{"h5.test"}},
	} {
		text += list.key + " = [\n"
		for _, rule := range list.rules {
			if random.IntN(3) == 0 {
				text += config.Quote(rule) + ",\n"
			}
		}
		text += "]\n"
	}
	return text
}

// step is something that an agent does: a lookup, a connection, or a request on one.
type step struct {
	policy.Target
	nameless bool // it opens with a hello that names no host
}

// randomSteps has hosts 0 to 5 with names, and the odd ones at private addresses.
func randomSteps(random *rand.Rand) (steps []step) {
	for range 1 + random.IntN(20) {
		host := random.IntN(8)
		to := policy.Target{
			Proto: pick(random, policy.TCP, policy.TCP, policy.TCP, policy.UDP, policy.ICMP),
			Addr:  netip.AddrFrom4([4]byte{[]byte{192, 10}[host%2], 0, 2, byte(host)}), Port: pick[uint16](random, 22, 80, 443, 443, 6380),
		}
		if to.Proto == policy.ICMP {
			to.Port = 0
		}
		if host < 6 {
			if to.Host = fmt.Sprintf("h%d.test", host); host == 4 && random.IntN(2) == 0 {
				to.Host = "github.com"
			}
			steps = append(steps, step{Target: policy.Target{Proto: policy.DNS, Host: to.Host, Port: 53}})
		}
		steps = append(steps, step{Target: to})
		if to.Proto == policy.TCP && host%2 == 0 && random.IntN(4) == 0 {
			steps = append(steps, step{to, true})
		} else if to.Proto == policy.TCP && to.Port == 443 && to.Host != "" {
			to.Proto, to.Method, to.Upgrade = policy.TLS, pick(random, "GET", "GET", "POST", "DELETE"), random.IntN(8) == 0
			to.Path = pick(random, "/", "/a", "/a/b", "/docs/x", "/a/../b", "/@s%2fn", "/x*y")
			steps = append(steps, step{Target: to})
		}
	}
	return steps
}

// try returns the event for a step under p. It reports whether the step passes in lock mode too.
func try(p *policy.Policy, s step) (e event.Event, isAllowed bool) {
	d := p.Decide(s.Target)
	if s.nameless && d.Verdict != policy.Deny && (d.Verdict != policy.Allow || d.Check != policy.Check{}) {
		d = p.NameMismatch()
	}
	return advice.Annotate(p, event.Event{
		Verdict: d.Verdict, Reason: d.Reason, Proto: s.Proto, Host: s.Host, Addr: s.Addr, Port: s.Port, Method: s.Method, Path: s.Path,
		Upgrade: s.Upgrade, Nameless: s.nameless && d.Reason == policy.ReasonName,
	}), d.Verdict == policy.Allow
}

func load(t *testing.T, text string, more ...policy.Layer) (policy.Layer, *policy.Policy) {
	t.Helper()
	layer, _, err := config.Parse("policy.toml", []byte(text), false)
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	p, err := policy.New(append([]policy.Layer{layer}, more...)...)
	if err != nil {
		t.Fatal(err)
	}
	return layer, p
}

func TestWhateverPassedInAuditPassesOrIsNamed(t *testing.T) {
	var passed, named int
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 1))
		before, steps := randomPolicy(random), randomSteps(random)
		layer, audit := load(t, before)
		var b Builder
		for _, s := range steps {
			e, _ := try(audit, s)
			b.Add(e)
		}
		var after strings.Builder
		if err := b.Print(&after, Base{"policy.toml", []byte(before), []policy.Layer{layer}}); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		_, locked := load(t, after.String())
		for _, s := range steps {
			e, _ := try(audit, s)
			_, isAllowed := try(locked, s)
			switch isNamed := strings.Contains(after.String(), fmt.Sprintf("Left out: %s %s, ", e.Proto, e.Destination())); {
			case e.Verdict == policy.Deny && isAllowed && e.Reason == policy.ReasonDeny:
				t.Fatalf("seed %d: %+v is no longer denied by\n%s", seed, s, &after)
			case e.Verdict == policy.Deny:
			case isAllowed:
				passed++
			case isNamed, e.IsQUIC() && strings.Contains(after.String(), "which refuses QUIC"):
				named++
			default:
				t.Fatalf("seed %d: %+v passed in audit as %s, and is refused with no comment by\n%s", seed, s, e.Reason, &after)
			}
		}
	}
	if named == 0 || named > passed/5 {
		t.Errorf("%d steps pass, and %d are left out", passed, named)
	}
}

func TestEveryPrintedRemedyWorks(t *testing.T) {
	var tried int
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 2))
		text := strings.Replace(randomPolicy(random), "audit", "lock", 1)
		_, p := load(t, text)
		for _, s := range randomSteps(random) {
			e, isAllowed := try(p, s)
			list, rule, found := advice.Fix(e)
			if isAllowed || !found || s.nameless && !e.Nameless {
				continue
			}
			var added policy.Layer
			added.Rules[list] = []policy.Rule{rule}
			_, edited := load(t, text, added)
			if again, isAllowed := try(edited, s); !isAllowed && (again.Method == "" || again.Reason == e.Reason) {
				t.Fatalf("seed %d: after %s %s, %+v is still refused, as %s, by\n%s", seed, list, rule, s, again.Reason, text)
			}
			tried++
		}
	}
	if tried < 1000 {
		t.Errorf("only %d remedies were tried", tried)
	}
}
