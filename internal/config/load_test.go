//go:build unix

package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

// newMachine trusts the user who runs the tests as it trusts root.
func newMachine(t testing.TB) (machine, string) {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	return machine{filepath.Join(dir, "policy.toml"), filepath.Join(dir, "managed.toml"), uint32(os.Getuid())}, dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %.2000v\nwant it to hold %q", err, part)
		}
	}
}

func manyRules(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "  \"host%d.example.com\",\n", i)
	}
	return "allow = [\n" + text.String() + "]\n"
}

func TestALongListKeepsItsOrderAndItsLines(t *testing.T) {
	const count = 20_000 // enough to be shared among the cores
	layer, _, err := Parse("p.toml", []byte(manyRules(count)), false)
	must(t, err)
	rules := layer.Rules[policy.AllowList]
	for i := range count {
		if rules[i].String() != fmt.Sprintf("host%d.example.com", i) || rules[i].Source.Line != i+2 {
			t.Fatalf("rule %d is %s, from %s", i, rules[i], rules[i].Source)
		}
	}
	faulty := []byte(strings.Replace(manyRules(count), "host19000.", "host 19000.", 1))
	_, _, err = Parse("p.toml", faulty, false)
	wantError(t, err, "p.toml:19002: ")
	_, _, err = Revise("p.toml", faulty, Change{Strict: new(true)})
	wantError(t, err, "p.toml:19002: ")
}

func TestLoadJoinsFileFlagsAndManaged(t *testing.T) {
	m, _ := newMachine(t)
	write(t, m.defaultPath, "\ufeffmode = \"Audit\"\r\nallow = [\r\n \" A.Test. \",\r\n]\r\nlisten = [3_000, \"8000-8100\"]\r\n"+
		"proxy = \"proxy.test:3128\"\r\nstrict = false\r\npresets = [\"PyPI\"]\r\n")
	write(t, m.managedPath, "strict = true\ndeny = [\"d.test\"]\n")
	loaded, err := m.load(Sources{Allow: []string{"b.test"}, Deny: []string{"c.test"}, Presets: []string{"cargo"}, Mode: "watch", RootOnly: true})
	must(t, err)
	p, err := policy.New(loaded.Layers...)
	must(t, err)
	got := fmt.Sprint(p.Mode.Value, p.Mode.Source, p.Strict.Value, p.Strict.Source, p.Proxy, p.Proxy.Source, p.Listen, p.Presets)
	for _, rules := range p.Rules {
		for _, rule := range rules {
			got += fmt.Sprint(" ", rule, "@", rule.Source)
		}
	}
	want := "watch --mode true M:1 proxy.test:3128 P:6 [{3000 P:5} {8000-8100 P:5}] [{pypi P:8} {cargo --preset}] " +
		"a.test@P:3 b.test@--allow c.test@--deny d.test@M:2"
	if got = strings.NewReplacer(m.defaultPath, "P", m.managedPath, "M").Replace(got); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if loaded.Absent || loaded.Foreign || loaded.File != m.defaultPath || len(loaded.Warnings) > 0 {
		t.Errorf("got %+v", loaded)
	}
}

func TestOnlyTheDefaultFileMayBeAbsent(t *testing.T) {
	m, _ := newMachine(t)
	if loaded, err := m.load(Sources{RootOnly: true}); err != nil || !loaded.Absent {
		t.Errorf("got %+v, %v", loaded, err)
	}
	_, err := m.load(Sources{Files: []string{m.defaultPath}})
	wantError(t, err, m.defaultPath+": no such file")
}

func TestEveryFaultIsNamed(t *testing.T) {
	m, _ := newMachine(t)
	write(t, m.defaultPath, `alow = []
allow = ["*.com",
  "169.254.169.254", 7,
  "a.test/path"]
deny = "a.test"
exempt = ["metadata.goog"]
mode = "loud"
strict = "yes"
listen = [0, "9-1"]
proxy = "proxy.test"
presets = ["nope"]
managed_only = true
[extra]
`)
	write(t, m.managedPath, "\nallow = [")
	_, err := m.load(Sources{Allow: []string{"*"}, Deny: []string{"a b"}, Presets: []string{"x"}, Mode: "y"})
	wantError(t, err, `policy.toml:1: unknown key "alow": did you mean allow?`, `:2: "*.com"`, `:3: "169.254.169.254"`,
		":3: each entry must be a string", `:4: "a.test/path"`, ":5: deny must be a list", `:6: "metadata.goog"`, ":7: unknown mode",
		":8: strict must be true or false", `:9: listen: "0"`, `:9: listen: "9-1"`, `:10: "proxy.test"`, ":11: unknown preset",
		":12: managed_only counts only", `:13: unknown key "extra"`,
		`--allow: "*"`, `--deny: "a b"`, "--preset: unknown", "--mode: unknown", "managed.toml:2: not valid TOML")
}

func TestManagedOnly(t *testing.T) {
	m, dir := newMachine(t)
	write(t, m.managedPath, "managed_only = true\nallow = [\"a.test\"]\n")
	loaded, err := m.load(Sources{Allow: []string{"b.test"}})
	must(t, err)
	if p, _ := policy.New(loaded.Layers...); p.RuleCount() != 1 || len(p.Ignored) != 1 {
		t.Errorf("the flag was not shut out: %+v", p)
	}
	_, err = m.load(Sources{Files: []string{write(t, filepath.Join(dir, "other", "managed.toml"), "managed_only = true")}})
	wantError(t, err, "managed_only counts only")

	must(t, os.Chmod(m.managedPath, 0o666))
	_, err = m.load(Sources{})
	wantError(t, err, "managed.toml is writable")
}

func TestLimits(t *testing.T) {
	m, _ := newMachine(t)
	for text, want := range map[string]string{
		strings.Repeat("#", foreign.MaxFileSize+1):                                "larger than 16 MiB",
		"deny = ['a']\nallow = [" + strings.Repeat("'a',", policy.MaxRules) + "]": "more than 200,000 rules",
		"allow = [" + strings.Repeat("'*',", 500) + "]":                           "and 450 more",
	} {
		write(t, m.defaultPath, text)
		_, err := m.load(Sources{})
		wantError(t, err, want)
	}
	_, err := m.load(Sources{Files: []string{"/dev/zero"}})
	wantError(t, err, "not a regular file")
}

func TestWarnings(t *testing.T) {
	m, dir := newMachine(t)
	write(t, m.defaultPath, "allow = [\"*.github.com\", \"*.example.com\", \"github.com\"]\nexempt = [\"192.0.2.1\", \"10.0.0.1\", \"0.0.0.0/0\"]")
	loaded, err := m.load(Sources{Allow: []string{"*.amazonaws.com"}})
	must(t, err)
	wantError(t, fmt.Errorf("%d %s", len(loaded.Warnings), loaded.Warnings),
		"3 [", ":1: a wildcard over github.com", ":2: 192.0.2.1 is a public address", "--allow: a wildcard over amazonaws.com")

	loaded, err = m.load(Sources{Files: []string{write(t, filepath.Join(dir, "s.json"), `{"network": {"allowedDomains": ["*.com", "a.test"]}}`)}})
	must(t, err)
	if !loaded.Foreign || len(loaded.Layers[0].Rules[policy.AllowList]) != 1 || !strings.Contains(fmt.Sprint(loaded.Warnings), `left out: "*.com"`) {
		t.Errorf("got %+v", loaded)
	}
}

func TestRootOnly(t *testing.T) {
	m, dir := newMachine(t)
	good := write(t, filepath.Join(dir, "good", "p.toml"), "allow = []")
	loose := write(t, filepath.Join(dir, "good", "loose.toml"), "allow = []")
	inOpen := write(t, filepath.Join(dir, "open", "p.toml"), "allow = []")
	inSticky := write(t, filepath.Join(dir, "sticky", "p.toml"), "allow = []")
	fifo := filepath.Join(dir, "fifo")
	must(t, os.Chmod(loose, 0o664))
	must(t, os.Chmod(filepath.Dir(inOpen), 0o757))
	must(t, os.Chmod(filepath.Dir(inSticky), 0o777|os.ModeSticky))
	must(t, syscall.Mkfifo(fifo, 0o600))
	link := func(target, name string) string {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
		return filepath.Join(dir, name)
	}
	for _, c := range []struct{ path, want string }{
		{good, ""},
		{inSticky, ""},
		{link("sticky/../good/p.toml", "fine"), ""},
		{loose, "loose.toml is writable"},
		{inOpen, "open is writable"},
		{link(inOpen, "outward"), "open is writable"},
		{link(link(good, "open/hop"), "through"), "open is writable"},
		{link("loop", "loop"), "too many levels"},
		{fifo, "not a regular file"},
		{"/dev/null", "not a regular file"},
	} {
		if _, err := m.load(Sources{Files: []string{c.path}, RootOnly: true}); c.want == "" {
			must(t, err)
		} else {
			wantError(t, err, c.want)
		}
	}

	if m.admin = 0; os.Getuid() == 0 {
		must(t, os.Chown(good, 4242, 0))
	}
	_, err := m.load(Sources{Files: []string{good}, RootOnly: true})
	wantError(t, err, "belongs to user")
	_, err = m.load(Sources{Files: []string{good}})
	must(t, err)
}

func TestLoadFromAPipe(t *testing.T) {
	m, _ := newMachine(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer func() { _ = r.Close() }()
	_, _ = w.WriteString("# piped\ndeny = [\"a.test\"]\n")
	must(t, w.Close())
	loaded, err := m.load(Sources{Files: []string{fmt.Sprintf("/dev/fd/%d", r.Fd())}})
	if must(t, err); loaded.Foreign || len(loaded.Layers[0].Rules[policy.DenyList]) != 1 {
		t.Errorf("got %+v", loaded)
	}
}

func TestErrorsDoNotRepeatAFile(t *testing.T) {
	m, dir := newMachine(t)
	for _, text := range []string{
		"root:$y$j9T$HUNTER.abc/def:19000:0:99999:7:::\nbin:*:19000:0:99999:7:::\n",
		"-----BEGIN PRIVATE KEY-----\nHUNTER\nHUNTER/+a\n",
		"HUNTER\n",
		"machine a.test login me password HUNTER\n",
		"https://me:HUNTER@a.test/repo\n",
		"TOKEN=HUNTER\n",
		"[registry]\ntoken = \"HUNTER\"\n",
		`{"token": "HUNTER"}`,
		"token: HUNTER\n",
	} {
		_, err := m.load(Sources{Files: []string{write(t, filepath.Join(dir, "secret"), text)}})
		if err == nil || strings.Contains(strings.ToUpper(err.Error()[len(dir)+len("/secret"):]), "HUNTER") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// eachLongList runs a benchmark on a file of 100,000 rules of each common shape.
func eachLongList(b *testing.B, run func(b *testing.B, m machine)) {
	for name, line := range map[string]func(n uint32) string{
		"names":     func(n uint32) string { return fmt.Sprintf("  \"host%d.example.com\",\n", n) },
		"wildcards": func(n uint32) string { return fmt.Sprintf("\"*.team%d.example.com\", ", n) },
		"ports":     func(n uint32) string { return fmt.Sprintf("  'https://Host%d.example.com:8443', # why\r\n", n) },
		"ipv4":      func(n uint32) string { return fmt.Sprintf("  \"100.%d.%d.%d\",\n", n>>26, byte(n>>18), byte(n>>10)) },
		"ipv6":      func(n uint32) string { return fmt.Sprintf("  \"2001:db8:%x:%x::/64\",\n", n>>16, uint16(n)) },
	} {
		b.Run(name, func(b *testing.B) {
			text := []byte("allow = [\n")
			for i := range uint32(100_000) {
				text = append(text, line(i*2654435761)...) // in no order
			}
			m, _ := newMachine(b)
			write(b, m.defaultPath, string(text)+"]\n")
			b.ReportAllocs()
			run(b, m)
		})
	}
}

func BenchmarkLoad100000(b *testing.B) {
	eachLongList(b, func(b *testing.B, m machine) {
		for b.Loop() {
			loaded, err := m.load(Sources{RootOnly: true})
			must(b, err)
			_, err = policy.New(loaded.Layers...)
			must(b, err)
		}
	})
}
