package config

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

func TestWholeFile(t *testing.T) {
	proxy, temporary := *rule(t, "proxy.example:3128"), *rule(t, "brief.example")
	temporary.Until = time.Hour
	layer := policy.Layer{
		Mode: &policy.Setting[policy.Mode]{Value: policy.ModeWatch}, Strict: &policy.Setting[bool]{}, Proxy: &proxy,
		Presets: []policy.Setting[string]{{Value: "claude"}},
		Listen: []policy.Setting[policy.PortRange]{
			{Value: policy.PortRange{First: 3000, Last: 3000}}, {Value: policy.PortRange{First: 8000, Last: 8100}},
		},
	}
	layer.Rules[policy.AllowList] = []policy.Rule{*rule(t, "Kept.Example."), temporary}
	d := FromLayer(layer)
	d.Header, d.Footer = []string{"top", ""}, []string{"end"}
	d.Add(policy.AllowList, *rule(t, "a.example"), "first")
	d.Add(policy.AllowList, *rule(t, "longer.example:22"), "second")
	d.Add(policy.AllowList, *rule(t, "A.example"), "again")
	d.Add(policy.ExemptList, *rule(t, "a.example"), "")

	var got strings.Builder
	if err := d.Write(&got); err != nil {
		t.Fatal(err)
	}
	want := `# top
#

mode = "watch"
strict = false
proxy = "proxy.example:3128"

presets = [
  "claude",
]

allow = [
  "kept.example",
  "a.example",         # first
  "longer.example:22", # second
]

exempt = [
  "a.example",
]

listen = [
  3000,
  "8000-8100",
]

# end
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestRuleThatWouldChangeIsRefused(t *testing.T) {
	for _, path := range []string{"/run/\xff", "/run/x ", "relative"} {
		var d Document
		var out strings.Builder
		d.Add(policy.ExemptList, policy.Rule{Kind: policy.SocketRule, Path: path}, "")
		if err := d.Write(&out); err == nil || out.Len() > 0 {
			t.Errorf("%q: wrote %q, error %v", path, &out, err)
		}
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"plain", "\"]\nmode = \"off\"\n#", "\r\x00\x1b[2J\x7f", `\u0041\`, "\xff", "\u202e\u2028é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		socket, err := policy.ParseRule("unix:@" + text + "x")
		if err != nil || !utf8.ValidString(text) {
			socket = *rule(t, "unix:@x")
		}
		d := Document{Header: []string{text}, Footer: []string{text}}
		d.Add(policy.ExemptList, socket, text)
		var out strings.Builder
		if err := d.Write(&out); err != nil {
			t.Fatal(err)
		}
		var got map[string][]string
		if err := toml.Unmarshal([]byte(out.String()), &got); err != nil {
			t.Fatalf("%v in\n%s", err, &out)
		}
		if len(got) != 2 || len(got["allow"]) != 0 || !cmp.Equal(got["exempt"], []string{socket.String()}) {
			t.Errorf("read back %q from\n%s", got, &out)
		}
		if printable.Lines(out.String()) != out.String() {
			t.Errorf("%q could act on a terminal", &out)
		}
	})
}
