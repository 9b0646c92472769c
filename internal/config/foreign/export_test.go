package foreign

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/egressd/egressd/policy"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomPolicy draws from few hosts and ports, so that its rules often meet.
func randomPolicy(t *testing.T, random *rand.Rand) *policy.Policy {
	t.Helper()
	var layer policy.Layer
	for range 1 + random.IntN(6) {
		host := pick(random, "", "", "*.", "+.") + pick(random, "a.test", "x.a.test", "x*.a.test", "y.x.a.test", "b.test")
		if random.IntN(3) == 0 {
			host = pick(random, "*", "localhost", "192.0.2.1", "192.0.2.0/24", "10.0.0.1", "10.0.0.0/8", "0.0.0.0/0", "[2001:db8::1]", "[64:ff9b::c000:201]")
		}
		text := pick(random, "", "", "", "https://", "http://", "tcp://", "udp://") + host + pick(random, "", "", "", ":22", ":80", ":443", ":20-500", ":*")
		if random.IntN(3) == 0 {
			text = pick(random, "", "GET ", "POST ") + pick(random, "https://", "http://") + host + pick(random, "", "", ":8443") + pick(random, "/", "/a")
		}
		_ = layer.Add(pick(random, policy.AllowList, policy.AllowList, policy.DenyList, policy.ExemptList), text, policy.Source{File: "p"})
	}
	p, err := policy.New(layer)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func everyTarget() (targets []policy.Target) {
	for _, host := range []string{"", "a.test", "x.a.test", "xx.a.test", "y.x.a.test", "z.y.x.a.test", "b.test", "localhost"} {
		for _, text := range []string{"", "192.0.2.1", "192.0.2.2", "10.0.0.1", "127.0.0.1", "2001:db8::1", "64:ff9b::c000:201"} {
			addr, _ := netip.ParseAddr(text)
			for _, proto := range []policy.Proto{policy.TCP, policy.TLS, policy.HTTP, policy.UDP, policy.ICMP} {
				for _, port := range []uint16{22, 80, 443, 8443} {
					targets = append(targets, policy.Target{Proto: proto, Host: host, Addr: addr, Port: port})
					if proto == policy.TLS || proto == policy.HTTP {
						targets = append(targets,
							policy.Target{Proto: proto, Host: host, Addr: addr, Port: port, Method: "GET", Path: "/b"},
							policy.Target{Proto: proto, Host: host, Addr: addr, Port: port, Method: "POST", Path: "/a"})
					}
				}
			}
		}
	}
	return targets
}

func TestARoundTripNeverAllowsMore(t *testing.T) {
	random, targets, kept := rand.New(rand.NewPCG(1, 2)), everyTarget(), 0
	for range 200 {
		before := randomPolicy(t, random)
		for format := range exporters {
			text, _, err := Export(before, format)
			if err != nil {
				continue
			}
			list := Read(Parse("exported.txt", []byte(text), nil))
			after, err := policy.New(list.Layer)
			if err != nil || list.Err() != nil || len(Lines(list.Remarks, func(r Remark) bool { return r.Effect == LeftOut })) > 0 {
				t.Fatalf("%s does not read back: %v %v", text, err, list.Remarks)
			}
			for _, target := range targets {
				if !after.Decide(target).Verdict.Passes() {
					continue
				}
				// An address that a rule opens was always open, whichever denied name resolves to it.
				nameless := policy.Target{Proto: target.Proto, Addr: target.Addr, Port: target.Port}
				if kept++; !before.Decide(target).Verdict.Passes() && !before.Decide(nameless).Verdict.Passes() {
					t.Fatalf("%v as %s:\n%s\nallows %+v", before.Rules, format, text, target)
				}
			}
		}
	}
	if kept < 5000 {
		t.Errorf("only %d targets were allowed after a round trip, so little was tested", kept)
	}
}

func TestExportKeepsWhatItCan(t *testing.T) {
	p, err := policy.New(readAll(nil, "p.toml", `allow = ["a.test", "*.b.test", "+.c.test", "d.test:22", "https://e.test", "f*.test", "2001:db8::1"]
		deny = ["x.b.test"]`).Layer)
	if err != nil {
		t.Fatal(err)
	}
	for format, want := range map[string]string{
		"claude": "[[a.test b.test +.b.test +.c.test d.test:22 e.test:443 2001:db8::1] [x.b.test] []]",
		"codex":  "[[a.test *.b.test +.c.test 2001:db8::1] [x.b.test] []]",
		"plain":  "[[a.test +.c.test d.test:22 https://e.test f*.test 2001:db8::1] [] []]",
	} {
		text, _, err := Export(p, format)
		if got := fmt.Sprint(readAll(nil, "exported", text).Layer.Rules); err != nil || got != want {
			t.Errorf("%s: %v\ngot  %s\nwant %s", format, err, got, want)
		}
	}
}
