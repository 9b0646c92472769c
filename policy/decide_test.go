package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// layerOf reads settings such as "allow=a.test mode=audit".
func layerOf(t testing.TB, settings string) (layer Layer) {
	t.Helper()
	for setting := range strings.FieldsSeq(settings) {
		var err error
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "mode":
			layer.Mode = &Setting[Mode]{}
			layer.Mode.Value, err = ParseMode(value)
		case "strict":
			layer.Strict = &Setting[bool]{Value: value == "on"}
		case "proxy":
			layer.Proxy = new(Rule)
			*layer.Proxy, err = ParseProxy(value)
		case "preset":
			layer.Presets = append(layer.Presets, Setting[string]{Value: value})
		case "managed":
			layer.Managed, layer.ManagedOnly = true, &Setting[bool]{value == "only", Source{"managed.toml", 1}}
		default:
			err = layer.Add(List(slices.Index(ListWords, key)), value, Source{})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return layer
}

// policyOf reads layers with "|" between them.
func policyOf(t testing.TB, layers string) *Policy {
	t.Helper()
	var all []Layer
	for settings := range strings.SplitSeq(layers, "|") {
		all = append(all, layerOf(t, settings))
	}
	p, err := New(all...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// verdictOf reads a target, or "name=address" for a name that has resolved.
func verdictOf(t *testing.T, p *Policy, text string) string {
	t.Helper()
	text, resolved, _ := strings.Cut(text, "=")
	target, err := ParseTarget(text)
	if err != nil {
		t.Fatal(err)
	}
	if resolved != "" {
		target.Addr = netip.MustParseAddr(resolved)
	}
	decision := p.Decide(target)
	return fmt.Sprint(decision.Verdict, " ", decision.Reason)
}

func TestTheOrderOfDecision(t *testing.T) {
	for settings, verdicts := range map[string]map[string]string{
		"allow=a.test": {
			"a.test": "allow allow", "http://a.test": "allow allow", "dns://a.test": "allow allow", "x.a.test": "deny unlisted",
			"xa.test": "deny unlisted", "a.test:22": "deny port", "udp://a.test:443": "deny protocol", "http://a.test:443": "deny name",
			"a.test=10.0.0.1": "deny private", "a.test=169.254.0.1": "deny floor", "a.test=64:ff9b::a00:1": "deny private",
			"a.test=64:ff9b::c000:201": "allow allow",
		},
		"allow=*.a.test allow=+.b.test allow=build*.c.test allow=x.*.d.test": {
			"a.test": "allow allow", "y.x.a.test": "allow allow", "b.test": "deny unlisted", "x.b.test": "allow allow",
			"build.c.test": "allow allow", "build7.c.test": "allow allow", "build.x.c.test": "deny unlisted", "x.build.c.test": "deny unlisted",
			"x.y.d.test": "allow allow", "x.d.test": "deny unlisted", "a.test.evil.test": "deny unlisted",
		},
		"allow=*.a.test:* deny=x.a.test deny=y.a.test:22 deny=192.0.2.0/24 deny=*:25": {
			"x.a.test": "deny deny", "dns://x.a.test": "deny deny", "y.a.test:22": "deny deny", "y.a.test:23": "allow allow",
			"dns://y.a.test": "allow allow", "a.test=192.0.2.9": "deny deny", "a.test=2002:c000:209::": "deny deny",
			"a.test:25": "deny deny", "198.18.0.1:25": "deny deny",
		},
		"allow=0.0.0.0/0 allow=10.1.0.0/16 allow=localhost:5432 exempt=corp.test exempt=198.18.0.0/15": {
			"udp://192.0.2.1:9": "allow allow", "icmp://192.0.2.1": "allow allow", "2001:db8::1": "deny unlisted", "10.0.0.1": "deny private",
			"10.1.0.1:9": "allow exempt", "localhost:5432": "allow exempt", "[::1]:5432": "allow exempt", "0.0.0.0:5432": "allow exempt",
			"localhost:5433": "deny private", "corp.test:9=10.0.0.1": "allow exempt", "corp.test=2001:db8::1": "allow allow",
			"corp.test:9=2001:db8::1": "deny port", "100.100.100.200": "deny floor", "unix:/run/docker.sock": "deny unix-socket",
		},
		"exempt=0.0.0.0/0 exempt=unix:/run/docker.sock": {
			"192.0.2.1": "deny unlisted", "10.0.0.1": "allow exempt", "unix:/var/run/docker.sock": "allow exempt",
		},
		"allow=https://a.test allow=udp://b.test:123 allow=192.0.2.1:22": {
			"https://a.test": "allow allow", "http://a.test": "deny port", "udp://b.test:123": "allow allow", "b.test:123": "deny protocol",
			"udp://192.0.2.1:22": "allow allow", "icmp://192.0.2.1": "deny protocol",
		},
		"allow=app.localhost:3000 deny=ads.localhost": {"127.0.0.1:3000": "allow exempt", "127.0.0.1:3128": "deny private"},
		"mode=watch":             {"a.test": "ask unlisted", "10.0.0.1": "deny private"},
		"mode=audit deny=b.test": {"a.test": "audit unlisted", "10.0.0.1": "audit private", "b.test": "deny deny", "dns://metadata": "deny floor"},
		"mode=off":               {"a.test": "allow unlisted", "10.0.0.1": "deny private", "fe80::1": "deny floor"},
		"strict=off":             {"10.0.0.1": "allow not-strict", "a.test": "deny unlisted", "fd00:ec2::254": "deny floor"},
		"preset=GitHub":          {"github.com:22": "allow allow", "gist.github.com": "deny unlisted"},
		"managed=also mode=lock allow=a.test | mode=off allow=b.test": {
			"a.test": "allow allow", "b.test": "allow allow", "c.test": "deny unlisted",
		},
		"mode=off strict=off allow=b.test preset=dev deny=x.a.test | managed=only allow=*.a.test": {
			"a.test": "allow allow", "x.a.test": "deny deny", "b.test": "deny unlisted", "pypi.org": "deny unlisted", "10.0.0.1": "deny private",
		},
	} {
		p := policyOf(t, settings)
		for target, want := range verdicts {
			if got := verdictOf(t, p, target); got != want {
				t.Errorf("with %s, %s gives %s, want %s", settings, target, got, want)
			}
		}
	}
}

func TestAPauseLeavesOnlyTheFloor(t *testing.T) {
	p := policyOf(t, "deny=a.test").WithPause(Forever)
	for target, want := range map[string]string{"a.test": "allow paused", "10.0.0.1": "allow paused", "2852039166": "deny floor"} {
		if got := verdictOf(t, p, target); got != want {
			t.Errorf("%s gives %s, want %s", target, got, want)
		}
	}
}

func TestWhatAConnectionMustShow(t *testing.T) {
	p := policyOf(t, "allow=a.test:* allow=tcp://b.test:443 allow=https://c.test:80 allow=192.0.2.1 exempt=10.0.0.0/8 proxy=10.0.0.1:3128")
	for text, want := range map[string]Check{
		"a.test:443": {TLS: true}, "a.test:80": {HTTP: true}, "a.test:22": {TLS: true, Plain: true}, "b.test:443": {},
		"c.test:80": {TLS: true}, "192.0.2.1:443": {}, "10.0.0.1:443": {}, "10.0.0.1:3128": {Proxy: true},
	} {
		target, _ := ParseTarget(text)
		if got := p.Decide(target); got.Verdict != Allow || got.Check != want {
			t.Errorf("%s gives %s with %+v, want %+v", text, got.Verdict, got.Check, want)
		}
	}
}

func TestAnAddressIsReachableIfAnyPortIs(t *testing.T) {
	p := policyOf(t, "allow=a.test:22 exempt=10.0.0.1:5432 deny=192.0.2.9 deny=192.0.2.8:443")
	for addr, want := range map[string]bool{
		"192.0.2.1": true, "192.0.2.8": true, "10.0.0.1": true, "192.0.2.9": false, "10.0.0.2": false, "169.254.0.1": false,
	} {
		if got := p.Reachable("a.test", netip.MustParseAddr(addr)); got.Verdict.Passes() != want {
			t.Errorf("%s gives %s (%s)", addr, got.Verdict, got.Reason)
		}
	}
}

func TestASharedAddressIsDeniedOnlyIfEveryNameIs(t *testing.T) {
	p := policyOf(t, "allow=*.test:22-23 deny=a.test:22-23 deny=b.test:22")
	shared := SharedSpans([]Spans{p.NameSpans("a.test"), p.NameSpans("b.test")})
	for port, want := range map[uint16]Access{21: {}, 22: {Deny: true}, 23: {TLS: Forever, Plain: Forever}} {
		if got := shared.At(TCP, port); got != want {
			t.Errorf("port %d has %+v, want %+v", port, got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	got := Changes(policyOf(t, "allow=a.test allow=b.test allow=c.test"), policyOf(t, "allow=C.test allow=a.test deny=b.test mode=audit preset=pypi"))
	want := []string{"mode: lock -> audit", "- allow b.test", "+ deny b.test", "+ preset pypi"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPresetsHoldOnlyExactNames(t *testing.T) {
	for _, preset := range Presets() {
		for _, rule := range preset.Rules() {
			if rule.Kind != NameRule || rule.Pattern.IsWildcard() || rule.Validate(AllowList) != nil {
				t.Errorf("%s has %s", preset.Name, rule)
			}
		}
	}
}
