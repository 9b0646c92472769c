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
	return p.Decide(Wanted(e))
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
		"allow a.example":              refusal(policy.ReasonUnlisted, policy.DNS, "A.Example.", "", 53),
		"allow -- -a.example":          refusal(policy.ReasonUnlisted, policy.DNS, "-a.example", "", 53),
		"allow a.example:22":           refusal(policy.ReasonPort, policy.TCP, "a.example", "192.0.2.1", 22),
		"allow udp://a.example:123":    refusal(policy.ReasonProtocol, policy.UDP, "a.example", "192.0.2.1", 123),
		"allow 192.0.2.1":              refusal(policy.ReasonProtocol, policy.ICMP, "a.example", "192.0.2.1", 0),
		"allow 192.0.2.1:443":          refusal(policy.ReasonUnlisted, policy.TCP, "", "::ffff:192.0.2.1", 443),
		"allow 192.0.2.1:80":           refusal(policy.ReasonName, policy.HTTP, "192.0.2.1", "192.0.2.1", 80),
		"allow '[2001:db8::1]:22'":     refusal(policy.ReasonUnlisted, policy.TCP, "", "2001:db8::1", 22),
		"allow b.example":              refusal(policy.ReasonName, policy.TLS, "b.example", "192.0.2.1", 443),
		"allow http://b.example:443":   refusal(policy.ReasonName, policy.HTTP, "b.example", "192.0.2.1", 443),
		"allow https://b.example:80":   refusal(policy.ReasonName, policy.TLS, "b.example", "192.0.2.1", 80),
		"exempt db.example":            refusal(policy.ReasonPrivate, policy.DNS, "db.example", "10.0.0.5", 53),
		"exempt db.example:443":        refusal(policy.ReasonPrivate, policy.TCP, "db.example", "10.0.0.5", 443),
		"exempt 10.0.0.5:5432":         refusal(policy.ReasonPrivate, policy.TCP, "", "10.0.0.5", 5432),
		"exempt localhost:5432":        refusal(policy.ReasonPrivate, policy.TCP, "", "::1", 5432),
		"exempt unix:/run/mysqld.sock": refusal(policy.ReasonUnixSocket, policy.Unix, "/var/run/mysqld.sock", "", 0),
		"exempt 'unix:/tmp/$(id); x'":  {Reason: policy.ReasonUnixSocket, Proto: policy.Unix, Host: "/tmp/$(id); x", Holder: "postgres"},
		"allow git.example:22":         {Proto: policy.DNS, Host: "git.example", Port: 53, Comm: "ssh"},
		"allow tcp://db.example:6380":  {Reason: policy.ReasonName, Proto: policy.TLS, Host: "db.example", Port: 6380, Nameless: true},
		"allow tcp://ftp.example:30000-30100": {
			Reason: policy.ReasonName, Proto: policy.TCP, Host: "ftp.example", Port: 30007, Nameless: true, Rule: "ftp.example:30000-30100",
		},
		"allow 'POST https://a.example/v1'": {Reason: policy.ReasonMethod, Proto: policy.TLS, Host: "a.example", Port: 443, Method: "POST", Path: "/v1"},
		"allow https://a.example/ws":        {Reason: policy.ReasonMethod, Proto: policy.TLS, Host: "a.example", Port: 443, Method: "GET", Path: "/ws", Upgrade: true},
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

func TestRemediesFitWhoTypesThem(t *testing.T) {
	private := refusal(policy.ReasonPrivate, policy.TCP, "db", "10.0.0.5", 5432)
	underForeign := private
	underForeign.ForeignPolicy = true
	for _, c := range []struct {
		aim  Aim
		e    event.Event
		want string
	}{
		{Aim{Member: true}, sample, "egressd trust --allow evil.example"},
		{Aim{Member: true, Folder: "/my app"}, sample, "egressd trust --allow evil.example '/my app'"},
		{Aim{Member: true, Folder: "/a'b"}, sample, ""},
		{Aim{Member: true}, private, "egressd trust --exempt db:5432"},
		{Aim{Member: true, Guard: true}, sample, "egressd allow --for 1h --cgroup agent.slice evil.example"},
		{Aim{Member: true, File: "p.toml"}, sample, "# add --allow evil.example to egressd's flags"},
		{Aim{File: "/dev/stdin"}, sample, "# add --allow evil.example to egressd's flags"},
		{Aim{File: "it's.toml"}, sample, "# add --allow evil.example to egressd's flags"},
		{Aim{Member: true, File: "p.toml"}, private, `# add "db:5432" to exempt = [...] in p.toml`},
		{Aim{Project: "/p/egressd.toml"}, sample, "sudo egressd trust --allow evil.example"},
		{Aim{File: "p.toml"}, sample, "sudo egressd allow --policy p.toml evil.example"},
		{Aim{File: "p.json"}, underForeign, ""},
	} {
		if got := c.aim.Remedy(c.e); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.aim, got, c.want)
		}
	}
}

func TestCertificateNoteNamesTheProgramsSetting(t *testing.T) {
	for program, setting := range map[string]string{
		"git-remote-http": "GIT_SSL_CAINFO", "node": "NODE_EXTRA_CA_CERTS", "npm install": "npm_config_cafile",
		"python3.11": "REQUESTS_CA_BUNDLE", "java": "trustStore", "gh": "SSL_CERT_FILE",
	} {
		if got := Note(event.Event{Reason: policy.ReasonCertificate, Comm: program, Source: "client"}); !strings.Contains(got, setting) {
			t.Errorf("%s: %s", program, got)
		}
	}
}

func TestASocketThatSystemdHoldsIsNotCalledSystemds(t *testing.T) {
	for holder, want := range map[string]string{"systemd": "that local service is outside", "tmux": "tmux is outside"} {
		if got := Note(event.Event{Reason: policy.ReasonUnixSocket, Proto: policy.Unix, Host: "/run/a.sock", Holder: holder}); !strings.HasPrefix(got, want) {
			t.Errorf("%s: %s", holder, got)
		}
	}
}

func TestNoRemedy(t *testing.T) {
	for name, e := range map[string]event.Event{
		"floor":              refusal(policy.ReasonFloor, policy.TCP, "", "169.254.77.5", 80),
		"floor as SNI":       refusal(policy.ReasonName, policy.TLS, "metadata.goog", "192.0.2.1", 443),
		"no name":            refusal(policy.ReasonName, policy.TLS, "", "192.0.2.1", 443),
		"raw socket":         refusal(policy.ReasonProtocol, policy.Other, "", "", 0),
		"port zero":          refusal(policy.ReasonUnlisted, policy.TCP, "", "192.0.2.1", 0),
		"wildcard":           refusal(policy.ReasonUnlisted, policy.DNS, "*.a.example", "", 53),
		"shell":              refusal(policy.ReasonName, policy.TLS, "a;reboot", "192.0.2.1", 443),
		"quote":              refusal(policy.ReasonUnixSocket, policy.Unix, "/tmp/a'b", "", 0),
		"managed deny":       {Reason: policy.ReasonDeny, Rule: "a.example", Source: "/etc/egressd/managed.toml:2"},
		"deny in flags":      {Reason: policy.ReasonDeny, Rule: "a.example", Source: "--deny"},
		"tmux":               {Reason: policy.ReasonUnixSocket, Proto: policy.Unix, Host: "/tmp/tmux-1000/default", Holder: "tmux: server"},
		"tmux in disguise":   {Reason: policy.ReasonUnixSocket, Proto: policy.Unix, Host: "/tmp/mysqld.sock", Holder: "tmux: server"},
		"unknown holder":     refusal(policy.ReasonUnixSocket, policy.Unix, "/run/d.sock", "", 0),
		"managed_only":       {Proto: policy.DNS, Host: "a.example", ManagedOnly: true},
		"managed_only, deny": {Reason: policy.ReasonDeny, Rule: "a.example", Source: "/etc/egressd/policy.toml:2", ManagedOnly: true},
		"credential":         {Reason: policy.ReasonCredential, Proto: policy.TLS, Host: "a.example", Port: 443, Method: "POST", Path: "/"},
		"dot segments":       {Reason: policy.ReasonPath, Proto: policy.TLS, Host: "a.example", Port: 443, Method: "GET", Path: "/a/../b"},
		"allowed":            {Verdict: policy.Allow, Proto: policy.DNS, Host: "a.example"},
		"lost":               {Lost: 1},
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
			e.Reason, e.Holder = policy.ReasonUnixSocket, "postgres"
		}
		if Remedy(e) != "" && paste(t, e).Verdict != policy.Allow {
			t.Errorf("%q does not allow %+v", Remedy(e), e)
		}
	})
}
