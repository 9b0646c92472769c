package advice

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/event"

	"mvdan.cc/sh/v3/shell"

	"github.com/egressd/egressd/policy"
)

func refusal(reason policy.Reason, proto policy.Proto, host, addr string, port uint16) event.Event {
	parsed, _ := netip.ParseAddr(addr)
	return event.Event{Reason: reason, Proto: proto, Host: host, Addr: parsed, Port: port}
}

// paste does to an empty policy what the remedy would, and decides the event's target again.
func paste(t *testing.T, e event.Event) policy.Decision {
	t.Helper()
	words, err := shell.Fields(Remedy(e), func(name string) string {
		if name != "IFS" && name != "PWD" {
			t.Errorf("%q expands $%s", Remedy(e), name)
		}
		return ""
	})
	if err != nil || len(words) < 4 || len(words) > 4 && words[3] != "--" || len(words) > 5 {
		t.Fatalf("%q is read as %q, %v", Remedy(e), words, err)
	}
	var layer policy.Layer
	list := map[string]policy.List{"allow": policy.AllowList, "exempt": policy.ExemptList}[words[2]]
	if err := layer.Add(list, words[len(words)-1], policy.Source{}); err != nil {
		t.Fatal(err)
	}
	p, err := policy.New(layer)
	if err != nil {
		t.Fatal(err)
	}
	return p.Decide(e.Target())
}

func TestANameThatLooksLikeAnAddressHasNoRemedy(t *testing.T) {
	for _, name := range []string{"0x7f.1", "192.0.2.1"} {
		if got := Remedy(refusal(policy.ReasonUnlisted, policy.DNS, name, "", 53)); got != "" {
			t.Errorf("%s gives %q", name, got)
		}
	}
}

func TestRemediesWork(t *testing.T) {
	for want, e := range map[string]event.Event{
		"allow a.example":             refusal(policy.ReasonUnlisted, policy.DNS, "A.Example.", "", 53),
		"allow -- -a.example":         refusal(policy.ReasonUnlisted, policy.DNS, "-a.example", "", 53),
		"allow a.example:22":          refusal(policy.ReasonPort, policy.TCP, "a.example", "192.0.2.1", 22),
		"allow udp://a.example:123":   refusal(policy.ReasonProtocol, policy.UDP, "a.example", "192.0.2.1", 123),
		"allow 192.0.2.1":             refusal(policy.ReasonProtocol, policy.ICMP, "a.example", "192.0.2.1", 0),
		"allow 192.0.2.1:443":         refusal(policy.ReasonUnlisted, policy.TCP, "", "::ffff:192.0.2.1", 443),
		"allow 192.0.2.1:80":          refusal(policy.ReasonName, policy.HTTP, "192.0.2.1", "192.0.2.1", 80),
		"allow '[2001:db8::1]:22'":    refusal(policy.ReasonUnlisted, policy.TCP, "", "2001:db8::1", 22),
		"allow b.example":             refusal(policy.ReasonName, policy.TLS, "b.example", "192.0.2.1", 443),
		"allow http://b.example:443":  refusal(policy.ReasonName, policy.HTTP, "b.example", "192.0.2.1", 443),
		"allow https://b.example:80":  refusal(policy.ReasonName, policy.TLS, "b.example", "192.0.2.1", 80),
		"exempt db.example":           refusal(policy.ReasonPrivate, policy.DNS, "db.example", "10.0.0.5", 53),
		"exempt db.example:443":       refusal(policy.ReasonPrivate, policy.TCP, "db.example", "10.0.0.5", 443),
		"exempt 10.0.0.5:5432":        refusal(policy.ReasonPrivate, policy.TCP, "", "10.0.0.5", 5432),
		"exempt localhost:5432":       refusal(policy.ReasonPrivate, policy.TCP, "", "::1", 5432),
		"exempt unix:/run/d.sock":     refusal(policy.ReasonUnixSocket, policy.Unix, "/var/run/d.sock", "", 0),
		"exempt 'unix:/tmp/$(id); x'": refusal(policy.ReasonUnixSocket, policy.Unix, "/tmp/$(id); x", "", 0),
	} {
		if got := Remedy(e); got != "sudo egressd "+want {
			t.Errorf("got %q, want %q", got, want)
		} else if decision := paste(t, e); decision.Verdict != policy.Allow {
			t.Errorf("after %q: %+v", got, decision)
		}
	}
}

func TestOtherRemedies(t *testing.T) {
	denied := event.Event{Reason: policy.ReasonDeny, Rule: "*.a.example", Source: "/etc/egressd/policy.toml:3"}
	if got := Remedy(denied); got != "sudo egressd forget '*.a.example'" {
		t.Error(got)
	}
	got := Remedy(refusal(policy.ReasonInbound, policy.TCP, "", "192.0.2.1", 3000))
	if !strings.HasPrefix(got, "# add 3000 to listen") {
		t.Error(got)
	}
}

func TestNoRemedy(t *testing.T) {
	for name, e := range map[string]event.Event{
		"floor":         refusal(policy.ReasonFloor, policy.TCP, "", "169.254.77.5", 80),
		"floor as SNI":  refusal(policy.ReasonName, policy.TLS, "metadata.goog", "192.0.2.1", 443),
		"no name":       refusal(policy.ReasonName, policy.TLS, "", "192.0.2.1", 443),
		"raw socket":    refusal(policy.ReasonProtocol, policy.Other, "", "", 0),
		"port zero":     refusal(policy.ReasonUnlisted, policy.TCP, "", "192.0.2.1", 0),
		"wildcard":      refusal(policy.ReasonUnlisted, policy.DNS, "*.a.example", "", 53),
		"shell":         refusal(policy.ReasonName, policy.TLS, "a;reboot", "192.0.2.1", 443),
		"quote":         refusal(policy.ReasonUnixSocket, policy.Unix, "/tmp/a'b", "", 0),
		"managed deny":  {Reason: policy.ReasonDeny, Rule: "a.example", Source: "/etc/egressd/managed.toml:2"},
		"deny in flags": {Reason: policy.ReasonDeny, Rule: "a.example", Source: "--deny"},
		"allowed":       {Verdict: policy.Allow, Proto: policy.DNS, Host: "a.example"},
		"lost":          {Lost: 1},
	} {
		if got := Remedy(e); got != "" {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func FuzzRemedy(f *testing.F) {
	for _, host := range []string{"a.example", "/tmp/`id`", "@a b", "-x", "0x7f.1", "bücher.example", "unix"} {
		f.Add(host, uint8(policy.Unix), uint16(0))
		f.Add(host, uint8(policy.TLS), uint16(8443))
	}
	f.Fuzz(func(t *testing.T, host string, proto uint8, port uint16) {
		e := refusal(policy.ReasonUnlisted, policy.Proto(proto%8), host, "192.0.2.1", port)
		if e.Proto == policy.Unix {
			e.Reason = policy.ReasonUnixSocket
		}
		if Remedy(e) != "" && paste(t, e).Verdict != policy.Allow {
			t.Errorf("%q does not allow %+v", Remedy(e), e)
		}
	})
}
