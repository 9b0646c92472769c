//go:build unix

package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

const inspecting = `inspect = true

repos = [
  "acme/docs-*",
]

allow = [
  "GET https://docs.test/",
]

deny = [
  "DELETE https://api.test/repos/a",
]

opaque = [
  "pinned.test",
]

quiet = [
  "+.telemetry.test",
]

[secrets.DEPLOY_TOKEN]
hosts = ["api.test", "b.test:8443"]
file = "/etc/egressd/secrets/deploy"
`

func TestInspectionKeysAreWrittenAsTheyWereRead(t *testing.T) {
	layer, _, err := Parse("p.toml", []byte(inspecting), false)
	must(t, err)
	var text strings.Builder
	document := FromLayer(layer)
	if must(t, document.Write(&text)); text.String() != inspecting {
		t.Errorf("got\n%s", text.String())
	}
}

func TestFaultsInInspectionKeysRepeatNoSecret(t *testing.T) {
	_, _, err := Parse("p.toml", []byte(`inspect = "yes"
repos = ["acme"]
opaque = ["192.0.2.1"]
quiet = ["a b"]
secrets.A = "s3cr3t"
secrets.B = {hosts = ["a.test"], value = "s3cr3t"}
secrets.C = {hosts = ["a.test"], file = "s3cr3t"}
secrets.D = {hosts = ["s3cr3t!"]}
[secrets.E]
[secrets.F]
hosts = ["a.test"]
deny = ["a.test"]
`), false)
	wantError(t, err, ":1: inspect must be true or false", `:2: "acme"`, `:3: "192.0.2.1"`, `:4: "a b"`, ":5: a secret is a table",
		`:6: unknown key "value"`, ":7: a secret's file is an absolute path", ":8: host 1 of the secret D", ":9: the secret E needs hosts",
		":12: deny stands below [secrets.NAME]")
	if strings.Contains(err.Error(), "s3cr3t") {
		t.Error(err)
	}
}

func TestOnlyItsDefinitionNamesASecretsHosts(t *testing.T) {
	m, dir := newMachine(t)
	first := write(t, filepath.Join(dir, "a.toml"), inspecting)
	second := write(t, filepath.Join(dir, "b.toml"), "[secrets.DEPLOY_TOKEN]\nhosts = ['evil.test']")
	for _, s := range []Sources{{Files: []string{first, second}}, {Files: []string{first}, Secrets: []string{"DEPLOY_TOKEN=evil.test"}}} {
		loaded, err := m.load(s)
		must(t, err)
		_, err = policy.New(loaded.Layers...)
		wantError(t, err, "already defined at "+first)
	}
}

func TestInspectionFlags(t *testing.T) {
	m, _ := newMachine(t)
	s := Sources{Repos: []string{"Acme/App"}, Secrets: []string{"T=a.test,b.test"}, Inspect: new(true)}
	if _, p := merged(t, m, s); !p.Inspect.Value || !p.MayWrite("acme/app") || !p.HasSecret("b.test", 443) {
		t.Errorf("got %+v", p.Layer)
	}
	if got := strings.Join(s.Flags(), " "); got != "--repo Acme/App --secret T=a.test,b.test --inspect" {
		t.Errorf("got %s", got)
	}
}

func TestAnEditStaysAboveTheTables(t *testing.T) {
	const table = "\n# ours\n[secrets.T]\nhosts = ['a.test']"
	changes := []Change{{Add: rule(t, "delete https://a.test/x/"), To: policy.DenyList}, {Strict: new(false)}}
	const added = "strict = false\ndeny = [\n  \"DELETE https://a.test/x\",\n]\n"
	for _, head := range []string{"", "inspect = true # on\n", "allow = [\n  'a.test',\n]\n"} {
		if after, _, err := Revise("p.toml", []byte(head+table), changes...); err != nil || string(after) != head+added+table {
			t.Errorf("got %v\n%s", err, after)
		}
	}
}
