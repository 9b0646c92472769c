package foreign

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/egressd/egressd/policy"
)

const allWrites = "COPY|DELETE|LOCK|MKCOL|MOVE|OPTIONS|PATCH|POST|PROPFIND|PROPPATCH|PURGE|PUT|QUERY|REPORT|SEARCH|TRACE|UNLOCK"

// describe prints a list's rules, then where an entry was left out (-LINE), narrowed (~LINE) or was fatal (!LINE).
func describe(l *List) string {
	var words []string
	if l.Layer.Mode != nil {
		words = append(words, "mode="+l.Layer.Mode.Value.String())
	}
	if l.Layer.Strict != nil {
		words = append(words, fmt.Sprint("strict=", l.Layer.Strict.Value))
	}
	for _, list := range policy.Lists {
		for _, rule := range l.Layer.Rules[list] {
			words = append(words, fmt.Sprintf("%s%s@%d", []string{"", "deny=", "exempt="}[list], rule, rule.Source.Line))
		}
	}
	for _, remark := range l.Remarks {
		if mark := map[Effect]string{LeftOut: "-", Narrowed: "~", Fatal: "!"}[remark.Effect]; mark != "" {
			words = append(words, fmt.Sprint(mark, remark.Source.Line))
		}
	}
	return strings.ReplaceAll(strings.Join(words, " "), allWrites, "WRITES")
}

// readAll takes names and contents in turn.
func readAll(format Format, pairs ...string) *List {
	var files []*File
	for i := 0; i < len(pairs); i += 2 {
		files = append(files, Parse(pairs[i], []byte(pairs[i+1]), format))
	}
	list := Read(files...)
	list.Require(files...)
	return list
}

var samples = []struct{ name, format, text, want string }{
	{"claude", "", `{"sandbox": {"network": {
		"allowedDomains": ["A.Test", "*.b.test", "c.test:8443", "[2001:DB8::1]:443", " localhost "],
		"deniedDomains": ["*.d.test", "*:22"]}},
		"permissions": {"allow": ["Bash(curl e.test)", "WebFetch", "WebFetch(domain:f.test)"],
		"ask": ["WebFetch(domain:g.test)"], "deny": ["WebFetch", "WebFetch(domain:*.h.test)"]}}`,
		"a.test@2 +.b.test@2 c.test:8443@2 [2001:db8::1]:443@2 localhost@2 f.test@4 deny=+.d.test@3 deny=*:22@3 deny=+.h.test@5"},
	{"claude's unknown spellings", "", `{"sandbox": {"network": {"allowedDomains": [
		".a.test", "**.a.test", "+.a.test", "a*.a.test", "https://a.test", "a.test:*", "192.0.2.0/24", "unix:/a",
		"*", "*.co.uk", "169.254.169.254", "a.test/path", ""]}},
		"permissions": {"allow": ["WebFetch(a.test)"]}}`,
		"-2 -2 -2 -2 -2 -2 -2 -2 -3 -3 -3 -3 -3 -4"},
	{"a deny entry that cannot be kept", "", `{"sandbox": {"network": {"allowedDomains": ["a.test"],
		"deniedDomains": ["a.test/private"]}}}`, "a.test@1 !2"},
	{"a misplaced list", "", `{"sandbox": {
		"allowedDomains": ["a.test"]}}`, "!2 !1"},
	{"a list of the wrong kind", "", `{"sandbox": {"network": {"allowedDomains": "a.test"}}}`, "!1"},
	{"srt", "", `// a comment
		{"network": {"allowedDomains": ["*.a.test:443",],
		"deniedDomains": ["*:22"], "deniedResolvedAddresses": ["192.0.2.0/24", "fc00::/7"]}}`,
		"+.a.test:443@2 deny=*:22@3 deny=192.0.2.0/24@3 deny=fc00::/7@3"},
	{"claude's request rules", "", `{"sandbox": {"network": {"tlsTerminate": {}, "allowedDomains": ["*.a.test", "b.test", "c.test:443"],
		"deny": ["x.a.test", {"domain": ["y.a.test"], "access": "write"}, {"domain": "z.a.test", "path": "/admin/**"}],
		"ask": [{"domain": "*-prod.a.test", "when": "true"}],
		"allow": ["new.test", {"domain": "c.test:443", "access": "read", "path": "/docs"}]}}}`,
		"+.a.test@1 b.test@1 GET https://c.test/docs@4 deny=x.a.test@2 deny=WRITES https://y.a.test:*/@2 " +
			"deny=https://z.a.test:*/admin@2 deny=https://z.a.test:*/admin.*@2 deny=*.*-prod.a.test@3 ~3 -4"},
	{"claude's rules on requests that it cannot read", "", `{"sandbox": {"network": {"allowedDomains": ["*.a.test"],
		"deny": [{"domain": "y.a.test", "access": "write"}],
		"allow": [{"domain": "x.a.test", "path": "/docs"}]}}}`, "+.a.test@1 deny=x.a.test@3 deny=y.a.test@2 ~2 ~3"},
	{"cilium's bare port", "", `kind: CiliumNetworkPolicy
spec: {egress: [{toCIDR: [192.0.2.0/24], toPorts: [443]}]}`, "-2"},
	{"claude's denial with no domain", "", `{"sandbox": {"network": {"allowedDomains": ["a.test"], "deny": [{"path": "/x"}]}}}`, "a.test@1 !1"},
	{"claude's star within a label", "", `{"permissions": {"allow": ["WebFetch(domain:upload-*.corp.test)"], "deny": ["WebFetch(domain:*.x*.test)"]}}`,
		"upload-*.corp.test@1 deny=+.x*.test@1"},
	{"srt's grants", "", `{"network": {"tlsTerminate": {}, "allowedDomains": ["a.test", "b.test",
		"*.c.test"],
		"allowRead": ["a.test", "x.c.test:443/docs/*/v1/**"], "allowWrite": ["d.test", "e.test:80/api"],
		"askRead": [], "deniedDomains": []}}`,
		"b.test@1 GET https://a.test/@3 GET http://a.test/@3 GET https://x.c.test/docs/*/v1@3 d.test@3 http://e.test/api@3 -2"},
	{"srt's grants that cannot be kept", "", `{"network": {"tlsTerminate": {}, "allowedDomains": ["a.test"],
		"allowWrite": ["a.test/*.json", "b.test/**/x", {"path": "c.test", "when": 1}, "192.0.2.1/x"]}}`, "-2 -2 -2 -2"},
	{"srt's restrictions", "", `{"network": {"tlsTerminate": {}, "allowedDomains": ["*.a.test"], "denyRead": ["x.a.test", "y.a.test:443/secret*"],
		"denyWrite": [{"path": "z.a.test/repos/*/hooks", "unless": ["z.a.test/repos/mine/hooks"]}],
		"askRead": ["api-*.a.test"], "askWrite": ["192.0.2.1"]}}`,
		"+.a.test@1 deny=x.a.test@1 deny=https://y.a.test:443/secret*@1 deny=WRITES https://z.a.test:*/repos@2 deny=+.a.test@3 deny=192.0.2.1@3 ~2 ~3 ~3"},
	{"srt's rules on requests that it cannot read", "", `{"network": {"allowedDomains": ["*.a.test"],
		"allowRead": ["b.test/docs"], "allowWrite": ["c.test"],
		"denyWrite": ["x.a.test:443"], "denyRead": ["y.a.test"]}}`,
		"+.a.test@1 c.test@2 deny=b.test@2 deny=x.a.test:443@3 deny=y.a.test@3 ~2 ~3"},
	{"srt's rules on hosts that it does not read", "", `{"network": {"allowedDomains": ["*.a.test"],
		"tlsTerminate": {"excludeDomains": ["x.a.test", "*.b.test", "c.test"]},
		"allowRead": ["y.b.test"], "denyRead": ["*.a.test:8443/keys"]}}`,
		"+.a.test@1 deny=y.b.test@3 deny=x.a.test@2 deny=https://+.a.test:8443/keys@3 deny=https://+.a.test:8443/keys.*@3 ~2 ~3"},
	{"srt with no writes at all", "", `{"network": {"tlsTerminate": {}, "allowedDomains": ["a.test:443", "192.0.2.1"],
		"denyWrite": ["*"]}}`, "GET https://a.test/@1 -1 ~2"},
	{"srt's allowed address in a denied range", "", `{"network": {"allowedDomains": ["10.0.0.5:5432", "10.0.0.6"], "deniedResolvedAddresses": ["10.0.0.0/29"]}}`,
		"10.0.0.5:5432@1 10.0.0.6@1 deny=10.0.0.0/30@1 deny=10.0.0.4@1 deny=10.0.0.5:1-5431@1 deny=10.0.0.5:5433-65535@1 deny=10.0.0.7@1"},
	{"codex's hosts under review or a hook", "", `[experimental_network]
		allowed_domains = ["**.a.test"]
		review_domains = ["prod.a.test"]
		[permissions.p.network.mitm.hooks.push]
		host = "git.a.test"`, "*.a.test@2 deny=prod.a.test@3 deny=git.a.test@5 ~3 ~5"},
	{"bullfrog", "", `jobs:
  one:
    steps:
      - uses: bullfrogsec/bullfrog@v0
        with:
          allowed-ips: 192.0.2.0/24
          allowed-domains: |
            *.a.test
            *.com
`, "+.a.test@8 192.0.2.0/24@6 -9"},
	{"cilium", "", `kind: Namespace
---
kind: CiliumNetworkPolicy
spec:
  egress:
    - toEndpoints: [{matchLabels: {k8s-app: kube-dns}}]
      toPorts: [{ports: [{port: "53"}], rules: {dns: [{matchPattern: "*"}]}}]
    - &web
      toFQDNs: [{matchName: a.test.}, {matchPattern: "*.b.test"}, {matchPattern: "**.c.test"}, {matchPattern: "api-*.d.test"}]
      toPorts: [{ports: [{port: "443", protocol: TCP}]}]
    - {<<: *web, toFQDNs: [{matchName: e.test}]}
    - {toFQDNs: [{matchName: f.test}], toPorts: [{ports: [{port: 9000, endPort: 9010, protocol: UDP}, {port: https}]}]}
    - {toFQDNs: [{matchName: g.test}], toPorts: [{ports: [{port: "80"}], rules: {http: [{method: GET}]}}]}
    - toCIDRSet: [{cidr: 192.0.2.0/24, except: [192.0.2.128/25]}]
    - toEntities: [world, host]
    - toEndpoints: [{}]
  egressDeny:
    - {toCIDR: [198.51.100.0/24], toPorts: [{ports: [{port: "22", protocol: TCP}]}]}
`, "a.test:443@9 +.c.test:443@9 api-*.d.test:443@9 e.test:443@11 udp://f.test:9000-9010@12 192.0.2.0/25@14 +.b.test:443@9 " +
		"deny=tcp://198.51.100.0/24:22@18 deny=+.*.b.test@9 -12 -13 -15 -15 -16"},
	{"cilium's denial of pods", "", "kind: CiliumNetworkPolicy\nspec: {egressDeny: [{toEndpoints: [{}]}]}", "!2"},
	{"a squid.conf", "", "http_port 3128\nacl ok dstdomain \"/etc/squid/ok.txt\"\nhttp_access allow ok", "!2"},
	{"a squid.conf with its hosts inside", "squid", "acl bad dstdomain .a.test\nhttp_access deny bad", "!2"},
	{"codex", "", `[features.network_proxy.domains]
		"*.a.test" = "allow"
		"**.B.test" = "allow"
		"c.test:8443" = "allow"
		"d*.test" = "allow"
		"e.test:22" = "deny"
		"::1" = "allow"
		[permissions.p.filesystem]
		"secrets.test" = "deny"`, "+.a.test@2 *.b.test@3 c.test@4 ::1@7 deny=e.test@6 -5"},
	{"codex's glob in a denial", "", "[experimental_network]\nallowed_domains = ['a.test']\ndenied_domains = ['ads*.a.test']", "a.test@2 !3"},
	{"codex's unquoted host", "", "[features.network_proxy.domains]\na.test = 'deny'\n'b.test' = 'block'", "!2 !3"},
	{"codex's profiles", "", `default_permissions = "child"
		permissions.base.network = {mode = "limited", domains = {"a.test" = "allow", "x.test" = "deny"}}
		permissions.child = {extends = "base", network = {mode = "full", domains = {"b.test" = "allow"}}}
		permissions.other.network.domains = {"c.test" = "allow"}`, "a.test@2 b.test@3 deny=x.test@2"},
	{"codex with no profile chosen", "", "permissions.a.network.allowed_domains = ['a.test']\npermissions.b.network.allowed_domains = ['b.test']", "-1 -2"},
	{"codex's limited mode", "", "[permissions.p.network]\nmode = 'limited'\ndomains = {'a.test' = 'allow', 'b.test' = 'deny'}", "GET|OPTIONS https://a.test/@3 GET|OPTIONS http://a.test/@3 deny=b.test@3"},
	{"codex's profile loop", "", "default_permissions = 'a'\npermissions.a.extends = 'b'\npermissions.b.extends = 'a'", "!3"},
	{"codex with no list", "", "model = 'm'", "!1"},
	{"node9", "", `{"policy": {"egress": {"enabled": true, "mode": "review", "allowPrivate": true, "ssrfStrict": true,
		"allow": ["*.a.test", "b.test", "c.test:22"], "deny": ["*.d.test"], "ssrfAllow": ["10.0.0.0/24"]}}}`,
		"mode=watch strict=true *.a.test@2 b.test@2 deny=*.d.test@2 exempt=10.0.0.0/24@2 -2"},
	{"node9 blocking", "", `{"policy": {"egress": {"enabled": true, "mode": "block", "allowPrivate": true}}}`, "mode=lock strict=false"},
	{"node9 disabled", "", `{"policy": {"egress": {"enabled": false, "mode": "block"}}}`, "mode=off"},
	{"node9's unknown mode", "", `{"policy": {"egress": {"mode": "lock"}}}`, "!1"},
	{"harden-runner", "", `jobs:
  one:
    steps:
      - uses: step-security/harden-runner@v2
        with:
          allowed-endpoints: >
            a.test:80 a.test

            *.b.test ${{ inputs.more }}
            # mirror
          denied-endpoints:
            c.test:443
`, "a.test:80@7 a.test:443@7 +.b.test:443@9 deny=c.test@12 -9 -10 -10"},
	{"a workflow's env", "", `env:
  HOSTS: outer.test
  SHARED: >
    shared.test
    *.com
  LOOP: ${{ env.LOOP }}
jobs:
  one:
    env: {HOSTS: "job.test ${{ env.SHARED }}"}
    strategy: {matrix: {hosts: [some.test]}}
    steps:
      - uses: Step-Security/Harden-Runner@v2
        env: {BAD: bad.test}
        with:
          Allowed-Endpoints: ${{env.HOSTS}} ${{ env['SHARED'] }} ${{ env.LOOP }} ${{ env.UNSET }} ${{ matrix.hosts }}
          denied-endpoints: ${{ env.BAD }}
`, "job.test:443@9 shared.test:443@4 deny=bad.test@13 -5 -6 -15 -15"},
	{"an unknown denial", "", "steps: [{with: {allowed-endpoints: a.test, denied-endpoints: '${{ env.UNSET }}'}}]", "a.test:443@1 !1"},
	{"a workflow with no list", "", "jobs: {one: {steps: [{run: make}]}}", "!1"},
	{"copilot", "copilot", "A.test\n*.b.test\nhttps://c.test/\nhttps://d.test/packages/\ngithub.io\n192.0.2.1\napi-*.e.test",
		"*.a.test@1 +.b.test@2 https://c.test@3 https://d.test/packages@4 192.0.2.1@6 -5 -7"},
	{"squid", "squid", ".a.test # tree\nb.test\n*.c.test\nacl ok dstdomain .d.test", "*.a.test@1 b.test@2 -3 -4"},
	{"plain", "", "[2001:db8::1]:443, 192.0.2.0/24\ttcp://a.test:22 # b.test\n\n*.Bücher.test.\nintranet\n\\.c\\.test$\ndeny d.test\n1. e.test",
		"[2001:db8::1]:443@1 192.0.2.0/24@1 tcp://a.test:22@1 *.xn--bcher-kva.test@3 intranet@4 -5 -6 -7"},
	{"plain with request rules", "", "GET|post https://a.test/x/, b.test\nhttps://c.test/y\nsee https://d.test/", "GET|POST https://a.test/x@1 b.test@1 https://c.test/y@2 -3"},
	{"a hosts file", "", "127.0.0.1 localhost\n0.0.0.0 ads.test\ntracker.test", "!2"},
	{"a hosts file for IPv6", "squid", " ::\tads.test # why", "!1"},
	{"a hosts file for loopback", "copilot", "127.0.0.1 localhost ads.test", "!1"},
	{"loopback among rules", "", "127.0.0.1, a.test\n::1 localhost\n192.0.2.1 b.test", "127.0.0.1@1 a.test@1 ::1@2 localhost@2 192.0.2.1@3 b.test@3"},
	{"only comments", "plain", "# a.test\n", "!1"},
	{"prose", "", "Read me first\n", "!1"},
	{"a broken policy is not a text list", "", "deny = [\nevil.test\n", "!2"},
	{"another program's JSON", "", `{"name": "a.test"}`, "!1"},
	{"the wrong format", "plain", `{"network": {"allowedDomains": ["a.test"]}}`, "!1"},
}

func TestFormats(t *testing.T) {
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	for _, sample := range samples {
		format, _ := Named(sample.format)
		windows := strings.ReplaceAll(sample.text, "\n", "\r\n")
		wide, _ := utf16.NewEncoder().String(windows)
		for _, text := range []string{sample.text, "\ufeff" + windows, wide} {
			if list := readAll(format, "list", text); describe(list) != sample.want {
				t.Errorf("%s:\ngot  %s\nwant %s\n%v", sample.name, describe(list), sample.want, list.Remarks)
				break
			}
		}
	}
}

func TestMerging(t *testing.T) {
	const (
		project  = `{"sandbox": {"network": {"allowedDomains": ["p.test"], "deniedDomains": ["d.test"]}}, "permissions": {"allow": ["WebFetch(domain:f.test)"]}}`
		lock     = `{"sandbox": {"network": {"allowedDomains": ["m.test"], "allowManagedDomainsOnly": true}}}`
		unlock   = `{"sandbox": {"network": {"allowManagedDomainsOnly": false}}}`
		strict   = `{"sandbox": {"network": {"allowedDomains": ["m.test"], "strictAllowlist": true}}}`
		noEscape = `{"sandbox": {"allowUnsandboxedCommands": false, "network": {"allowedDomains": ["m.test"]}}}`
		own      = `{"sandbox": {"network": {"allowedDomains": ["u.test"]}}}`
		config   = "[features.network_proxy]\nallowed_domains = ['p.test']\ndomains = {'d.test' = 'deny'}"
		require  = "[experimental_network]\nallowed_domains = ['m.test']\n"
	)
	for _, c := range []struct {
		files []string
		want  string
	}{
		{[]string{".claude/settings.json", project, "managed-settings.json", lock}, "m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "fleet.json", lock}, "m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, ".claude/settings.local.json", lock}, "m.test@1 p.test@1 f.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "managed-settings.json", unlock, "managed-settings.d/1.json", lock}, "m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "managed-settings.json", `{"allowManagedPermissionRulesOnly": true}`}, "p.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "/home/ada/.claude/settings.json", strict}, "m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "managed-settings.json", strict}, "m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, ".claude/settings.local.json", strict}, "m.test@1 p.test@1 f.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "/home/ada/.claude/settings.json", noEscape}, "p.test@1 f.test@1 m.test@1 deny=d.test@1"},
		{[]string{".claude/settings.json", project, "managed-settings.json", noEscape, "/home/ada/.claude/settings.json", own}, "m.test@1 u.test@1 deny=d.test@1"},
		{[]string{".codex/config.toml", config, "requirements.toml", require}, "m.test@2 p.test@2 deny=d.test@3"},
		{[]string{".codex/config.toml", config, "requirements.toml", require + codexLock + " = true"}, "m.test@2 deny=d.test@3"},
		{[]string{"/etc/codex/config.toml", config, ".codex/config.toml", "features.network_proxy.allowed_domains = ['q.test']"}, "q.test@1 deny=d.test@3"},
		{[]string{"managed.toml", "managed_only = true\nallow = ['m.test']", "policy.toml", "allow = ['p.test']\ndeny = ['d.test']"}, "m.test@2 deny=d.test@2"},
		{[]string{"hosts.txt", "a.test", ".claude/settings.json", "{}"}, "a.test@1"},
	} {
		if got := describe(readAll(nil, c.files...)); got != c.want {
			t.Errorf("%q:\ngot  %s\nwant %s", c.files, got, c.want)
		}
	}
}

func TestCiliumsStarIsOneLabelDeep(t *testing.T) {
	for others, want := range map[string]string{
		"":                               "a.x.test 9.x.test",
		", {matchName: b.a.x.test}":      "a.x.test 9.x.test b.a.x.test",
		", {matchPattern: '*.*.x.test'}": "a.x.test 9.x.test b.a.x.test c.a.x.test",
	} {
		p, err := policy.New(readAll(nil, "p.yaml", "kind: CiliumNetworkPolicy\nspec: {egress: [{toFQDNs: [{matchPattern: '*.x.test'}"+others+"]}]}").Layer)
		var allowed []string
		for _, host := range strings.Fields("x.test a.x.test 9.x.test b.a.x.test c.a.x.test d.b.a.x.test") {
			if p.Decide(policy.Target{Proto: policy.TLS, Host: host, Port: 443}).Verdict.Passes() {
				allowed = append(allowed, host)
			}
		}
		if got := strings.Join(allowed, " "); err != nil || got != want {
			t.Errorf("with %q: got %s, %v", others, got, err)
		}
	}
}

// FuzzRead holds every reader to two promises: what it keeps makes a valid policy, and all that
// it says has a line.
func FuzzRead(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.format, sample.text)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		format, _ := Named(name)
		list := readAll(format, "list", text)
		if _, err := policy.New(list.Layer); err != nil {
			t.Fatal(err)
		}
		for _, remark := range list.Remarks {
			if remark.Source.Line < 1 {
				t.Fatal("no line:", remark)
			}
		}
	})
}
