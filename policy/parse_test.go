package policy

import (
	"errors"
	"strings"
	"testing"
)

func TestRulesFoldToOneSpelling(t *testing.T) {
	for want, spellings := range map[string][]string{
		"pypi.org":               {"PyPI.org", "pypi.org.", "  pypi.org\r", "ｐｙｐｉ。org"},
		"xn--bcher-kva.test":     {"bücher.test", "BÜCHER.test", "bu\u0308cher.test"},
		"*.xn--bcher-kva.test":   {"*.bücher.test"},
		"*.mycorp.com":           {"**.mycorp.com", ".mycorp.com", "*.MyCorp.com."},
		"+.mycorp.com":           nil,
		"build*.mycorp.com":      nil,
		"_srv.r3---x.test":       nil,
		"169.254.169.254":        {"0251.0376.0251.0376", "2852039166", "0xA9FEA9FE", "169.254.43518", "[::ffff:a9fe:a9fe]", "::ffff:169.254.169.254", "１６９.254.169.254", "169.254.169.254/32"},
		"127.0.0.1":              {"127.1", "0.0.0.0", "0"},
		"10.0.0.0/8":             {"::ffff:10.0.0.0/104"},
		"192.0.2.0/24:5432":      nil,
		"2001:db8::1":            {"[2001:DB8:0::1]"},
		"[2001:db8::1]:443":      nil,
		"[2001:db8::/32]:22":     {"[2001:db8::]/32:22", "2001:db8::/32:22"},
		"a.test:8000-8100":       nil,
		"a.test:*":               nil,
		"*:22":                   nil,
		"https://a.test":         {"HTTPS://a.test/"},
		"udp://192.0.2.0/24:123": nil,
		"unix:/run/docker.sock":  {"UNIX:/var/run//docker.sock", "unix:///run/docker.sock"},
	} {
		for _, text := range append(spellings, want) {
			if rule, err := ParseRule(text); err != nil || rule.String() != want {
				t.Errorf("ParseRule(%q) = %q, %v; want %q", text, rule, err, want)
			}
		}
	}
}

func TestBadRulesSayWhy(t *testing.T) {
	for text, cause := range map[string]string{
		"": "missing", "a..test": "empty label", "a.test b.test": "no space", "a.test,b.test": "no space", "a$.test": "cannot hold",
		"https://a.test/path?x": "paths", "a.test/path": "paths", "a.test/24": "paths", "https://a.test?x": "paths", "https://192.0.2.1/x": "paths",
		"a.test:0": "port", "a.test:65536": "port", "a.test:": "port", "a.test:9-1": "backwards", "ftp://a.test": "unknown scheme",
		"192.0.2.256": "IPv4", "1.2.3.4.5": "IPv4", "08.0.0.1": "IPv4", "192.0.2.*": "range", "192.0.2.7/24": "192.0.2.0/24",
		"192.0.2.0/33": "length", "2001:db8::1::2": "IPv6", "a.**.test": "can only start", "unix:docker.sock": "absolute",
		"https://user:pw@a.test": "user name", "8080": "localhost:8080", strings.Repeat("a", 64) + ".test": "longer", strings.Repeat("a.", 2000): "at most",
	} {
		if _, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("ParseRule(%.40q) gives %v, want it to say %q", text, err, cause)
		}
	}
}

func TestWhatMayOnlyBeDenied(t *testing.T) {
	for text, want := range map[string]error{
		"*": ErrPublicSuffix, "*.com": ErrPublicSuffix, "+.co.uk": ErrPublicSuffix, "*.github.io": ErrPublicSuffix,
		"evil*.com": ErrPublicSuffix, "api.*.com": ErrPublicSuffix, "example.*": ErrPublicSuffix, "*.ck": ErrPublicSuffix,
		"169.254.169.254": ErrFloor, "169.254.1.0/24": ErrFloor, "64:ff9b::a9fe:a9fe": ErrFloor, "Metadata.Google.Internal.": ErrFloor,
		"*.example.co.uk": nil, "*.me.github.io": nil, "github.io": nil, "*.internal": nil, "0.0.0.0/0": nil,
	} {
		rule, err := ParseRule(text)
		if err != nil || rule.Validate(DenyList) != nil {
			t.Fatalf("%q cannot be denied: %v", text, err)
		}
		for _, list := range []List{AllowList, ExemptList} {
			if err := rule.Validate(list); !errors.Is(err, want) {
				t.Errorf("%q in %s gives %v, want %v", text, list, err, want)
			}
		}
	}
}

func TestTargets(t *testing.T) {
	for text, want := range map[string]string{
		"A.test": "tcp a.test:443", "a.test:22": "tcp a.test:22", "http://a.test/x?y=z://": "http a.test:80", "a.test/x?u=http://b.test": "tcp a.test:443",
		"https://listed.test:x@evil.test/": "tls evil.test:443", "https://evil.test#@listed.test": "tls evil.test:443",
		"http://%31%36%39.254.169.254/": "http 169.254.169.254:80", "git+ssh://git@a.test/repo": "tcp a.test:22", "postgres://db.test:5432": "tcp db.test:5432",
		"[::ffff:a9fe:a9fe]": "tcp 169.254.169.254:443", "http://[fe80::1%25eth0]:81": "http [fe80::1]:81", "::1": "tcp [::1]:443",
		"udp://192.0.2.1:123": "udp udp://192.0.2.1:123", "unix:/var/run/x": "unix unix:/run/x",
	} {
		if target, err := ParseTarget(text); err != nil || target.Proto.String()+" "+target.String() != want {
			t.Errorf("ParseTarget(%q) = %s %s, %v; want %s", text, target.Proto, target, err, want)
		}
	}
	for _, text := range []string{"", `https://a.test\@b.test`, "postgres://db.test", "*.a.test", "a.test:http"} {
		if target, err := ParseTarget(text); err == nil {
			t.Errorf("ParseTarget(%q) = %s", text, target)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"*.Bücher.test.:80-90", "udp://[2001:db8::/32]:*", "0x7f.1/32", "unix:/var/run/x", "+.a*b.c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRule(rule.String()); err != nil || again != rule {
			t.Fatalf("%q prints as %q, which reads as %q, %v", text, rule, again, err)
		}
	})
}

func FuzzTheRuleForATargetAllowsIt(f *testing.F) {
	for _, seed := range []string{"https://u:p@A.test:8443/x", "udp://[2001:db8::1]:5", "0300.0.2.1", "icmp://192.0.2.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := ParseTarget(text)
		rule, nameable := target.Rule()
		if err != nil || !nameable || rule.Validate(AllowList) != nil || len(embedded(target.Addr)) > 0 {
			return
		}
		p, err := New(Layer{Rules: [len(Lists)][]Rule{AllowList: {rule}}})
		if err != nil {
			t.Fatal(err)
		}
		if decision := p.Decide(target); decision.Verdict != Allow && decision.Reason != ReasonName {
			t.Fatalf("%q gives %s (%s) under %q", text, decision.Verdict, decision.Reason, rule)
		}
	})
}
