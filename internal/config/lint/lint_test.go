package lint

import (
	"fmt"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/config/foreign"
)

const (
	tightSandbox = `"enabled": true, "allowUnsandboxedCommands": false, "failIfUnavailable": true`
	tightManaged = `{"sandbox": {` + tightSandbox + `, "network": {"allowManagedDomainsOnly": true}}}`
)

// aliased returns a workflow in which aliases repeat a step in each of many jobs, ahead of a bad list.
func aliased(jobs, steps int) string {
	text := "x: &s {run: make}\ny: &job {steps: [" + strings.Repeat("*s,", steps) + "]}\njobs:\n"
	for i := range jobs {
		text += fmt.Sprintf("  j%d: *job\n", i)
	}
	return text + "  last: {steps: [{with: {allowed-endpoints: '*.com:443'}}]}"
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		files []string // names and contents in turn
		want  []string // the start of each finding, and after "..." a later part
	}{
		{[]string{"p.toml", `allow = ["pypi.org", "*.mine.com", "*.eu.other.com", "build*.other.com", "192.0.2.0/24"]
			presets = ["claude"]
			inspect = true
			deny = ["*.com:22", "169.254.169.254", "pastebin.com", "localhost", "::1"]`}, nil},
		{[]string{"l.txt", "*\n*.com\n+.github.com\n*.githubusercontent.com\n*.googleapis.com\n*.eu-west-1.amazonaws.com\n0xa9fea9fe\nmy*.sentry.io"}, []string{
			"l.txt:1: error", "l.txt:2: error...public suffix", "l.txt:3: error...anyone can have an account", "l.txt:4: error", "l.txt:5: error",
			"l.txt:6: error", "l.txt:7: error...floor", "l.txt:8: error",
		}},
		{[]string{"l.txt", "*.other.co.uk\npastebin.com\nuploads.github.com:443\n0.0.0.0/0"}, []string{
			"l.txt:1: warning...--owned other.co.uk", "l.txt:2: warning...uploads", "l.txt:3: warning...uploads", "l.txt:4: warning...anyone's hosts",
		}},
		{[]string{"p.toml", "allow = [\n'a.mine.com',\n'*.mine.com',\n'.MINE.com',\n'a.mine.com:22',\n'pypi.org',\n'd.test']\npresets = ['pypi']\ndeny = ['d.test']"}, []string{
			"p.toml:2: warning...p.toml:3 covers", "p.toml:4: warning...p.toml:3 covers", "p.toml:6: warning...preset pypi", "p.toml:7: warning...deny rule at p.toml:9",
		}},
		{[]string{"p.toml", "mode = 'audit'\nalow = []", "managed.toml", "allow = []"}, []string{
			"managed.toml:1: warning...does not lock", `p.toml:1: warning...only recorded and is not refused; set mode = "lock"`, "p.toml:2: error...did you mean allow?",
		}},
		{[]string{"l.txt", "*.other.com\na.other.com\n*.other.com\n0.0.0.0/0\n192.0.2.1"}, []string{
			"l.txt:1: warning...whole domain", "l.txt:3: warning...whole domain", "l.txt:3: warning...l.txt:1 covers it; remove this one", "l.txt:4: warning",
		}},
		{[]string{"p.toml", "presets = ['github']\nallow = ['github.com']"}, []string{"p.toml:1: note: github.com...anyone's account", "p.toml:1: note: api.github.com",
			"p.toml:2: warning...uploads", "p.toml:2: warning...preset github"}},
		{[]string{"blocked-domains.txt", "a.test", "unblocked.txt", "a.test"}, []string{"blocked-domains.txt:1: warning...named like a block list"}},
		{[]string{"srt.json", `{"network": {"allowAllUnixSockets": true, "allowUnixSockets": ["/tmp/app.sock",
			"/var/run/docker.sock",
			"/run/"]}}`}, []string{"srt.json:1: warning...every Unix socket", "srt.json:2: warning...docker.sock", "srt.json:3: warning.../run/"}},
		{[]string{"managed-settings.json", tightManaged, "s.json", `{"sandbox": {"network": {"allowAllUnixSockets": false, "allowUnixSockets": ["/run/user/1000/bus"]}}}`},
			[]string{"s.json:1: warning...outside the sandbox"}},
		{[]string{"c.toml", "[features.network_proxy]\ndangerously_allow_all_unix_sockets = true\nunix_sockets = {'/run/docker.sock' = 'allow', '/run/podman' = 'deny'}"},
			[]string{"c.toml:2: warning...every Unix socket", "c.toml:3: warning...docker.sock"}},
		{[]string{"w.yml", "on: {workflow_call: {inputs: {more: {default: '*.com'}}}}\njobs:\n a:\n  strategy: {matrix: {hosts: ['*.github.com', a.test]}}\n" +
			"  steps: [{with: {allowed-endpoints: '${{ inputs.more }} ${{ matrix.hosts }}'}}]"},
			[]string{"w.yml:1: error...public suffix", "w.yml:4: error", "w.yml:5: warning...inputs.more", "w.yml:5: warning...matrix.hosts"}},
		{[]string{"srt.json", `{"network": {"allowedDomains": ["localhost", "localhost:3000",
			"host.docker.internal:8080",
			"*.githubusercontent.com"],
			"blockedHosts": ["a.test"],
			"throttle": true,
			"httpProxyPort": 8080}, "throttle": true}`}, []string{
			"srt.json:1: warning...every port", "srt.json:2: warning...exempt", "srt.json:3: error...the preset github has raw.githubusercontent.com",
			"srt.json:4: warning...denials go in network.deniedDomains", "srt.json:5: warning...no key that egressd knows", "srt.json:6: warning...another proxy",
		}},
		{[]string{"p.toml", `allow = ["GET https://pastebin.com/", "https://gitlab.com/acme",
			"POST https://paste.rs/"]`}, []string{"p.toml:2: warning...uploads"}},
		{[]string{"w.yml", "steps:\n- uses: bullfrogsec/bullfrog@v0\n  with: {allowed-domains: '*.com',\n   dns-policy: any}"},
			[]string{"w.yml:2: warning...audit", "w.yml:3: error", "w.yml:4: warning...DNS"}},
		{[]string{"p.toml", "allow = ['GET https://a.test/',\n'tcp://a.test:443',\n'a.test:22', 'https://a.test/b', 'b.test:22']"},
			[]string{"p.toml:2: warning...go round", "p.toml:3: warning...go round"}},
		{[]string{"p.toml", "allow = ['gitlab.com']\nsecrets.T.hosts = ['gitlab.com']"}, nil},
		{[]string{"w.yml", aliased(500, 500)}, []string{"w.yml:504: error...public suffix"}},
		{[]string{"w.yml", aliased(2000, 2000)}, []string{"w.yml:...aliases written out"}},
		{[]string{"s.json", "{\n\"sandbox\": }"}, []string{"s.json:2: error: not valid JSON"}},

		{[]string{"managed-settings.json", tightManaged, ".claude/settings.json", `{"sandbox": {"enabled": false}}`}, nil},
		{[]string{"managed-settings.json", tightManaged, ".claude/settings.json", `{"permissions": {"allow": ["WebFetch(domain:*.github.com)"]}}`},
			[]string{".claude/settings.json:1: error"}},
		{[]string{"managed-settings.json", `{"sandbox": {` + tightSandbox + `, "network": {"strictAllowlist": true}}}`},
			[]string{"managed-settings.json:1: warning...do not lock"}},
		{[]string{"a/.claude/settings.json", `{"sandbox": {"enabled": true,
			"excludedCommands": ["docker"],
			"network": {"strictAllowlist": true, "allowManagedDomainsOnly": true}}}`, "b/.claude/settings.json", "{}"}, []string{
			"a/.claude/settings.json:1: warning...allowUnsandboxedCommands", "a/.claude/settings.json:1: warning...failIfUnavailable",
			"a/.claude/settings.json:2: warning...docker", "a/.claude/settings.json:3: warning...only in managed",
			"a/.claude/settings.json:3: warning...only in user or managed", "a/.claude/settings.json:3: warning...prompts",
			"b/.claude/settings.json:1: warning...sandbox is off",
		}},
		{[]string{"managed-settings.json", tightManaged, "s.json", `{"network": {},
			"sandbox": {"deniedDomains": [], "filesystem": {"allowRead": ["."]},
			"network": {"allowedDomain": [], "allow": ["a.test"], "allowUnixSockets": ["/a"],
			"allowedDomains": [],
			"allowedDomains": []}}}`}, []string{
			"s.json:1: warning...move it to sandbox", "s.json:2: warning...move it to sandbox.network", "s.json:3: warning...did you mean allowedDomains?",
			`s.json:3: warning: "allow" does nothing`, "s.json:4: warning...set again on line 5",
		}},

		{[]string{"c.toml", "sandbox_workspace_write.network_access = true\nfeatures.network_proxy.domains = {'a.test' = 'allow'}"},
			[]string{"c.toml:1: error...proxy is off"}},
		{[]string{"c.toml", "sandbox_workspace_write.network_access = true\nfeatures.network_proxy = true"}, nil},
		{[]string{"c.toml", "sandbox_workspace_write.network_access = true", "requirements.toml", "experimental_network.enabled = true"},
			[]string{"requirements.toml:1: warning...do not lock"}},
		{[]string{"c.toml", "default_permissions = ':danger-full-access'\npermissions.p.network.enabled = true\nprofiles.y.sandbox_mode = 'danger-full-access'"},
			[]string{"c.toml:1: error: danger", "c.toml:2: error...proxy is off", "c.toml:3: error: danger"}},
		{[]string{"c.toml", "default_permissions = 'a'\npermissions.a.network.domains = {'a.test' = 'allow'}\n" +
			"permissions.b.network = {mode = 'limited', domains = {'a.test' = 'allow', 'api*.github.com' = 'allow'}}"}, []string{"c.toml:3: error"}},
		{[]string{"n.json", `{"policy": {"egress": {"enabled": true, "mode": "review"}}}`}, []string{`n.json:1: warning...prompts and is not refused; in policy.egress`}},
		{[]string{"w.yml", "jobs:\n a: {steps: [{uses: step-security/harden-runner@v2, with: {allowed-endpoints: a.test}}]}\n" +
			" b: {steps: [{uses: step-security/harden-runner@v2, with: {egress-policy: audit, allowed-endpoints: a.test}}]}"}, []string{"w.yml:3: warning...audit"}},
	} {
		var files []*foreign.File
		for i := 0; i < len(c.files); i += 2 {
			files = append(files, foreign.Parse(c.files[i], []byte(c.files[i+1]), nil))
		}
		var got []string
		for _, f := range Check(files, []string{"mine.com"}) {
			got = append(got, fmt.Sprintf("%s: %s: %s", f.Source, f.Level, f.Message))
		}
		matches := len(got) == len(c.want)
		for i := range min(len(got), len(c.want)) {
			start, later, _ := strings.Cut(c.want[i], "...")
			matches = matches && strings.HasPrefix(got[i], start) && strings.Contains(got[i], later)
		}
		if !matches {
			t.Errorf("%q:\n%s\nwant %q", c.files, strings.Join(got, "\n"), c.want)
		}
	}
}

func BenchmarkCheck100000(b *testing.B) {
	var text []byte
	for i := range 100_000 {
		text = fmt.Appendf(text, "%shost%d.example.com\n", []string{"", "", "", "*."}[i%4], i)
	}
	for b.Loop() {
		if findings := Check([]*foreign.File{foreign.Parse("hosts.txt", text, nil)}, nil); len(findings) > 0 {
			b.Fatal(findings[0])
		}
	}
}
