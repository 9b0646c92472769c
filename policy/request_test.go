package policy

import (
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// inspecting reads settings as layerOf does, with "," between them so that a rule can hold a space.
func inspecting(t testing.TB, settings string) (layer Layer) {
	t.Helper()
	var plain []string
	for setting := range strings.SplitSeq(settings, ", ") {
		var err error
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "inspect":
			layer.Inspect = &Setting[bool]{Value: value == "on"}
		case "repo":
			layer.Repos = append(layer.Repos, Setting[Repo]{})
			layer.Repos[len(layer.Repos)-1].Value, err = ParseRepo(value)
		case "opaque":
			layer.Opaque = append(layer.Opaque, ruleOf(t, value))
		case "quiet":
			layer.Quiet = append(layer.Quiet, ruleOf(t, value))
		case "secret":
			layer.Secrets = append(layer.Secrets, Secret{})
			layer.Secrets[len(layer.Secrets)-1], err = ParseSecret(value, Source{})
		case "allow", "deny", "exempt":
			err = layer.Add(List(slices.Index(ListWords, key)), value, Source{})
		default:
			plain = append(plain, setting)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	rest := layerOf(t, strings.Join(plain, " "))
	layer.Mode, layer.Strict, layer.Presets, layer.Managed, layer.ManagedOnly = rest.Mode, rest.Strict, rest.Presets, rest.Managed, rest.ManagedOnly
	return layer
}

func inspectingPolicy(t testing.TB, layers ...string) *Policy {
	t.Helper()
	var all []Layer
	for _, settings := range layers {
		all = append(all, inspecting(t, settings))
	}
	p, err := New(all...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type failer interface{ Fatal(...any) }

func ruleOf(t failer, text string) Rule {
	rule, err := ParseRule(text)
	if err != nil {
		t.Fatal(err)
	}
	return rule
}

// requestOf reads a target, with "+body" or " at ADDRESS" after it.
func requestOf(t failer, text string) Target {
	text, address, _ := strings.Cut(text, " at ")
	text, hasBody := strings.CutSuffix(text, "+body")
	target, err := ParseTarget(text)
	if err != nil {
		t.Fatal(err)
	}
	target.HasBody = hasBody
	if address != "" {
		target.Addr = netip.MustParseAddr(address)
	}
	return target
}

func TestRequestRulesAreFoldedAndReadBack(t *testing.T) {
	for text, want := range map[string]string{
		" get  HTTPS://Docs.Test ": "GET https://docs.test/", "put | GET|put\thttp://a.test:8080/x/": "GET|PUT http://a.test:8080/x",
		"https://a.test/": "https://a.test", "https://*.a.test/%7Eme/caf\u00e9/v*": "https://*.a.test/~me/caf%C3%A9/v*",
		"https://a.test/@scope%2fname/%2a": "https://a.test/@scope%2Fname/%2A", "tcp://192.0.2.0/24/": "tcp://192.0.2.0/24",
		"unix:/var/run/postgresql//": "unix:/run/postgresql/", "unix:/": "unix:/",
	} {
		if rule := ruleOf(t, text); rule.String() != want || ruleOf(t, want) != rule {
			t.Errorf("%q is read as %q, want %q", text, rule, want)
		}
	}
	for text, want := range map[string]string{
		"GET a.test": "https://", "FETCH https://a.test": "unknown method", "GET tcp://a.test": "https://", "https://192.0.2.1/x": "host name",
		"POST https://*/": "host name", "http://localhost:3000/x": "host name", "https://a.test/x?y": "query", "https://a.test/a/../b": "dot segments",
		"https://a.test//": "doubled", "https://a.test/a/**": "below", "https://a.test/a https://b.test/": "own", "https://a.test/a,https://b.test": "own",
	} {
		if _, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want it to say %q", text, err, want)
		}
	}
}

func TestRequestVerdicts(t *testing.T) {
	for settings, cases := range map[string]map[string]string{
		"allow=GET https://a.test/": {
			"GET https://a.test/x": "allow allow", "HEAD https://a.test/": "allow allow", "a.test": "allow allow", "POST https://a.test/": "deny method",
			"GET https://a.test/+body": "deny method", "wss://a.test/": "deny method", "GET http://a.test/": "deny port", "https://a.test/a//b": "deny path",
		},
		"allow=https://a.test/team-a/, allow=PUT http://a.test/v*/up": {
			"DELETE https://a.test/team-a": "allow allow", "wss://a.test/team-a/x/": "allow allow", "https://a.test/%74eam-a/@s%2fn": "allow allow",
			"https://a.test/team-ab": "deny path", "https://a.test/Team-a": "deny path", "https://a.test/team-a%2fx": "deny path", "https://a.test/": "deny path",
			"PUT http://a.test/v1/up/x": "allow allow", "PUT http://a.test/v1/x/up": "deny path", "PUT http://a.test/v1%2fx/up": "deny path",
			"PUT http://a.test/v1%252fx/up": "deny path", "GET http://a.test/v1/up": "deny method", "PUT https://a.test/v1/up": "deny path",
		},
		"allow=a.test, deny=DELETE https://a.test/repos/app, deny=POST https://a.test/up, mode=off": {
			"GET https://a.test/repos/app": "allow allow", "DELETE https://a.test/repos/app2": "allow allow", "DELETE https://a.test/repos/app/x": "deny deny",
			"DELETE http://a.test/repos/app": "deny deny", "DELETE https://a.test/Repos/APP": "deny deny", "DELETE https://a.test/repos%2fapp": "deny deny",
			"DELETE https://a.test/repos;x/app.": "deny deny", "DELETE https://a.test/x/../repos/app": "deny deny", "DELETE https://a.test/repos/%2561pp": "deny deny",
			"FOO https://a.test/up": "deny deny", "GET https://a.test/up+body": "deny deny", "udp://a.test:443": "deny protocol", "a.test": "allow allow",
		},
		"allow=a.test, allow=GET https://a.test/x":          {"POST https://a.test/y": "allow allow"},
		"allow=a.test, inspect=on":                          {"POST https://a.test/web/https://b.test/": "allow allow"},
		"allow=GET https://a.test/, mode=audit":             {"POST https://a.test/": "audit method"},
		"allow=GET https://a.test/, mode=watch":             {"POST https://a.test/": "ask method"},
		"allow=GET https://a.test/, allow=tcp://a.test:443": {"POST https://a.test/": "deny method"},
		"allow=GET https://a.test/, allow=192.0.2.0/24": {
			"POST https://a.test/ at 192.0.2.1": "deny method", "POST http://a.test/ at 192.0.2.1": "deny path", "udp://a.test:443 at 192.0.2.1": "deny protocol",
		},
		"allow=GET https://a.test/, exempt=a.test": {"GET https://a.test/ at 10.0.0.1": "allow exempt", "POST https://a.test/ at 10.0.0.1": "deny method"},
		"exempt=https://a.test/x":                  {"PUT https://a.test/x at 10.0.0.1": "allow exempt", "PUT https://a.test/y at 10.0.0.1": "deny path"},
		"secret=KEY=a.test":                        {"GET https://a.test/": "deny unlisted", "dns://a.test": "deny unlisted"},
		"preset=dev, inspect=on, repo=git@github.com:Acme/App.git, allow=pypi.org": {
			"GET https://pypi.org/simple/": "allow allow", "POST https://pypi.org/legacy/": "deny method", "POST https://rubygems.org/api/v1/gems": "deny method",
			"GET http://archive.ubuntu.com/ubuntu/": "allow allow", "POST https://auth.docker.io/token": "allow allow",
			"POST https://registry-1.docker.io/v2/a/blobs/uploads/": "deny method", "github.com:22": "deny port",
			"POST https://github.com/acme/APP.git/git-receive-pack": "allow allow", "POST https://github.com/acme/other.git/git-receive-pack": "deny method",
		},
		"preset=github, inspect=on, opaque=github.com": {"github.com:22": "allow allow", "POST https://api.github.com/gists": "deny method"},
		"preset=github, repo=acme/app":                 {"github.com:22": "allow allow", "POST https://api.github.com/gists": "allow allow"},
		"exempt=unix:/run/postgresql/, deny=unix:/run/postgresql/admin/": {
			"unix:/var/run/postgresql/.s.PGSQL.5432": "allow exempt", "unix:/run/postgresql2/s": "deny unix-socket", "unix:/run/postgresql/admin/s": "deny deny",
			"unix:/run/postgresql/../docker.sock": "deny unix-socket", "unix:/run/systemd/notify": "allow exempt",
		},
	} {
		p := inspectingPolicy(t, settings)
		for text, want := range cases {
			if d := p.Decide(requestOf(t, text)); d.Verdict.String()+" "+d.Reason.String() != want {
				t.Errorf("under %s, %s gets %s %s, want %s", settings, text, d.Verdict, d.Reason, want)
			}
		}
	}
}

func TestWhichPortsAreInspected(t *testing.T) {
	for settings, want := range map[string][]uint16{
		"allow=a.test, allow=a.test:8443":                                         nil,
		"allow=*.test, allow=a.test:5432, allow=https://a.test:8443, inspect=on":  {443, 8443},
		"allow=*.test, inspect=on, opaque=a.test":                                 nil,
		"allow=tcp://a.test:443, exempt=a.test, inspect=on":                       nil,
		"allow=a.test, allow=a.test:22, allow=a.test:8443, secret=KEY=a.test":     {80, 443, 8443},
		"allow=a.test, allow=a.test:8443, secret=KEY=a.test:8443":                 {8443},
		"allow=a.test:*, opaque=a.test, deny=DELETE https://a.test/, mode=off":    {80, 443},
		"allow=GET https://a.test:8443/, allow=tcp://a.test:8443, mode=audit":     {8443},
		"allow=GET https://a.test/, allow=0.0.0.0/0, strict=off, allow=b.test:22": {80, 443},
	} {
		p := inspectingPolicy(t, settings)
		for _, port := range []uint16{22, 80, 443, 5432, 8443} {
			inspected := slices.Contains(want, port)
			spans := SharedSpans([]Spans{p.NameSpans("a.test"), p.NameSpans("neighbour.example")})
			paused := p.WithPause(Forever).Decide(Target{Proto: TCP, Host: "a.test", Port: port})
			if p.Inspects("a.test", port) != inspected || spans.At(TCP, port).Inspect != inspected ||
				spans.At(UDP, port).Inspect != (inspected && port != HTTPPort) || paused.Check.Inspect != inspected {
				t.Errorf("under %s, port %d should be inspected: %t", settings, port, inspected)
			}
		}
	}
}

func TestAmbiguousPathsAreRefusedInAnyEncoding(t *testing.T) {
	for _, text := range strings.Fields(`/a/.. /a/./b //a /a//b /a\b /a/%2e%2E/b /a/.%2e /a%2f..%2fb /a%2F%2Fb /a/%2fb /a%5cb /a/%252e%252e/b /a/%25252e
		/a/%%32%65%%32%65/b /a/%u002e%u002e/b /a/%c0%ae%c0%ae/b /a%c0%afb /a/%ef%bc%8e%ef%bc%8e/b /a/%e2%80%a5/b /a%ef%bc%bcb /a/..;x/b /a/;/b /a/..%20/b
		/a/..%00/b /a/.%09./b /a/..%3f/b /a/%zz /a/% a/b * /a#/../b /a/%25252525252e`) {
		if segments, certain := SplitPath(text); certain {
			t.Errorf("%q is taken for %q", text, segments)
		}
	}
	for _, text := range strings.Fields(`/ /a/ /@scope%2fname /.well-known/x /a..b/... /100%25 /a%20b /a;v=1/b /caf%C3%A9 /v1/models/x:count /x/!azure/@v/list`) {
		if _, certain := SplitPath(text); !certain {
			t.Errorf("%q is refused", text)
		}
	}
}

// FuzzPath holds the rules to servers that decode up to three times, and then clean the path.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/open/x", "/open/%2e%2e/shut", "/open%2fx", "/shut;a/x", "/open/..%5cshut", "/%2573hut"} {
		f.Add(seed)
	}
	narrow, denying := inspectingPolicy(f, "allow=https://a.test/open"), inspectingPolicy(f, "allow=a.test, deny=https://a.test/shut")
	f.Fuzz(func(t *testing.T, sent string) {
		target := Target{Proto: TLS, Host: "a.test", Port: HTTPSPort, Method: "GET", Path: sent}
		for text, round := sent, 0; round < 3; round++ {
			var err error
			if text, err = url.PathUnescape(text); err != nil {
				return
			}
			read := path.Clean("/"+strings.ReplaceAll(text, `\`, "/")) + "/"
			if narrow.Decide(target).Verdict == Allow && !strings.HasPrefix(read, "/open/") ||
				denying.Decide(target).Verdict == Allow && strings.HasPrefix(strings.ToLower(read), "/shut/") {
				t.Fatalf("%q passes, and is read as %q", sent, read)
			}
		}
		if rule, found := target.RequestRule(); found && sent != "" {
			if p, err := New(Layer{Rules: [len(Lists)][]Rule{{ruleOf(t, rule.String())}}}); err != nil || p.Decide(target).Verdict != Allow {
				t.Fatalf("%q is not opened by its own rule %q", sent, rule)
			}
		}
	})
}

func TestCoversAndOverlapsAgreeWithDecideOnRequests(t *testing.T) {
	pick := func(t *rapid.T, words string) string { return rapid.SampledFrom(strings.Split(words, ",")).Draw(t, "") }
	rapid.Check(t, func(t *rapid.T) {
		var rules [2]Rule
		for i := range rules {
			rules[i] = ruleOf(t, pick(t, ",GET ,POST ,GET|POST ,HEAD ")+pick(t, "https://a.test,http://a.test,https://*.a.test")+pick(t, "/,/x,/x*,/*/y,/x/y"))
		}
		list := List(rapid.IntRange(0, 1).Draw(t, "list"))
		a, b := Listed{&rules[0], list}, Listed{&rules[1], AllowList}
		first, second := Layer{Mode: &Setting[Mode]{Value: []Mode{ModeLock, ModeOff}[list]}}, Layer{}
		first.Rules[list], second.Rules[AllowList] = rules[:1], rules[1:]
		underA, _ := New(first)
		underB, _ := New(second)
		for range 40 {
			target := requestOf(t, pick(t, "GET ,HEAD ,POST ,PUT ")+pick(t, "https://a.test,http://a.test,https://b.a.test")+pick(t, "/,/x,/xx,/x/y,/z/y"))
			settled, opened := (underA.Decide(target).Verdict == Allow) == (list == AllowList), underB.Decide(target).Verdict == Allow
			if opened && (!settled && a.Covers(b) || settled && !a.Overlaps(b)) {
				t.Fatalf("%s %s and allow %s: covers is %t and overlaps %t, against %s", list, a.Rule, b.Rule, a.Covers(b), a.Overlaps(b), target)
			}
		}
	})
}

func TestFindings(t *testing.T) {
	for settings, want := range map[string][]FindingKind{
		"allow=GET https://a.test/, allow=b.test:22, allow=a.test:80":           nil,
		"allow=GET https://a.test/, allow=*.test:22, allow=tcp://a.test":        {GoesRound, GoesRound},
		"deny=POST https://*.a.test/, exempt=b.a.test:*":                        {GoesRound},
		"preset=github, inspect=on, allow=github.com:22, allow=api.github.com":  {GoesRound, Shadowed},
		"preset=claude, preset=pypi, secret=KEY=claude.ai":                      {OpenToAnyAccount},
		"preset=dev, inspect=on":                                                nil,
		"preset=rubygems, inspect=on, opaque=rubygems.org":                      {OpenToAnyAccount},
		"allow=a.test, opaque=a.test, deny=DELETE https://a.test/, allow=a.org": {Shadowed},
	} {
		p := inspectingPolicy(t, settings)
		var got []FindingKind
		for _, finding := range p.Findings() {
			got = append(got, finding.Kind)
		}
		if !slices.Equal(got, want) || (len(p.Warnings()) > 0) != slices.Contains(want, GoesRound) {
			t.Errorf("under %s, got %v and the warnings %q; want the kinds %v", settings, p.Findings(), p.Warnings(), want)
		}
	}
}

func TestLayersOfInspection(t *testing.T) {
	p := inspectingPolicy(t, "managed=only, preset=github", "inspect=on, repo=stranger/*, opaque=github.com, quiet=a.test, secret=KEY=a.test")
	if !p.Narrows("github.com") || p.MayWrite("stranger/loot") || p.IsQuiet(requestOf(t, "a.test")) || !p.HasSecret("a.test", HTTPSPort) {
		t.Errorf("under managed_only, only what opens nothing should count: got %+v", p.Layer)
	}
	p = inspectingPolicy(t, "managed=only, secret=CORP=a.test", "secret=MINE=a.test, secret=OTHER=b.test")
	if got := p.AllSecrets(); len(got) != 2 || got[0].Name != "OTHER" || got[1].Name != "CORP" || len(p.Ignored) != 1 {
		t.Errorf("a second account for a managed secret's host should be ignored, but the secrets are %v", got)
	}
	if p = inspectingPolicy(t, "managed=yes, inspect=on", "inspect=off"); !p.Inspect.Value {
		t.Error("a later layer turned the managed inspect off")
	}
	if _, err := New(inspecting(t, "secret=KEY=a.test"), inspecting(t, "secret=KEY=evil.test")); err == nil {
		t.Error("a second layer named a secret's hosts")
	}
	if _, err := ParseSecret("KEY=sk-typed/by/mistake", Source{}); err == nil || strings.Contains(err.Error(), "typed") {
		t.Errorf("a value in the place of a host gives %v", err)
	}
	p = inspectingPolicy(t, "preset=claude, preset=codex, inspect=on, opaque=chatgpt.com, secret=ANTHROPIC_API_KEY=gateway.test")
	if got := p.AllSecrets(); len(got) != 2 || got[0].BoundTo("api.anthropic.com", HTTPSPort) || got[1].Name != "CLAUDE_CODE_OAUTH_TOKEN" {
		t.Errorf("the secrets are %v", got)
	}
}

func TestQuiet(t *testing.T) {
	p := inspectingPolicy(t, "quiet=*.a.test, quiet=192.0.2.0/24:53, quiet=POST https://b.test/events, quiet=unix:/run/user/")
	for text, want := range map[string]bool{
		"x.a.test:22": true, "dns://a.test": true, "udp://192.0.2.1:53": true, "192.0.2.1:80": false, "POST https://b.test/events/1": true,
		"POST https://b.test/": false, "b.test": false, "dns://b.test": false, "unix:/run/user/1/bus": true, "unix:/run/docker.sock": false,
	} {
		if p.IsQuiet(requestOf(t, text)) != want {
			t.Errorf("%s should be quiet: %t", text, want)
		}
	}
}

func TestHashAndChangesSeeEverySetting(t *testing.T) {
	base := inspectingPolicy(t, "allow=a.test, allow=GET https://b.test/x")
	if same := inspectingPolicy(t, "allow=get https://B.test/x/", "allow=A.test., allow=a.test"); same.WithPause(Forever).Hash() != base.Hash() {
		t.Error("spelling, order or a pause changed the hash")
	}
	for _, more := range []string{
		"inspect=on", "repo=a/b", "opaque=a.test", "quiet=a.test", "secret=K=a.test", "allow=PUT https://b.test/x", "deny=a.test", "mode=off", "preset=pypi",
	} {
		if other := inspectingPolicy(t, "allow=a.test, allow=GET https://b.test/x", more); other.Hash() == base.Hash() || len(Changes(base, other)) != 1 {
			t.Errorf("%s gives the same hash, or the changes %q", more, Changes(base, other))
		}
	}
}

func TestAHostThatAPresetLeavesOutIsExplained(t *testing.T) {
	p := inspectingPolicy(t, "preset=dev")
	for host := range leftOut {
		if target := requestOf(t, host); p.Decide(target).Verdict != Deny || p.Advice(target) == "" {
			t.Errorf("%s is in a preset, or has no advice", host)
		}
	}
	if advice := inspectingPolicy(t, "preset=maven").Advice(requestOf(t, "github.com")); !strings.Contains(advice, "Gradle") {
		t.Errorf("Gradle's redirect gets the advice %q", advice)
	}
}
