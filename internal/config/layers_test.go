//go:build unix

package config

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/egressd/egressd/policy"
)

func merged(t *testing.T, m machine, s Sources) (Loaded, *policy.Policy) {
	t.Helper()
	loaded, err := m.load(s)
	must(t, err)
	p, err := policy.New(loaded.Layers...)
	must(t, err)
	return loaded, p
}

func TestSeveralFilesAddUp(t *testing.T) {
	m, dir := newMachine(t)
	write(t, m.defaultPath, `allow = ["default.test"]`)
	files := []string{
		write(t, filepath.Join(dir, "a.toml"), "mode = 'audit'\nstrict = false\nallow = ['a.test']\ndeny = ['b.test']"),
		write(t, filepath.Join(dir, "node9.json"), `{"policy": {"egress": {"enabled": true, "mode": "block", "allow": ["*.n.test"]}}}`),
		write(t, filepath.Join(dir, "srt.json"), `{"network": {"allowedDomains": ["*.s.test"]}}`),
		write(t, filepath.Join(dir, "b.toml"), "mode = 'watch'\nallow = ['b.test']"),
	}
	loaded, p := merged(t, m, Sources{Files: files})
	got := fmt.Sprint(p.Mode.Value, p.Strict.Value, p.Rules[policy.AllowList], p.Rules[policy.DenyList])
	if want := "watch false [a.test *.n.test +.s.test b.test] [b.test]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if !slices.Equal(loaded.Files, files) || loaded.File != files[3] || loaded.Foreign {
		t.Errorf("got %+v", loaded)
	}
	_, err := m.load(Sources{Files: []string{filepath.Join(dir, "gone.toml"), files[0]}})
	wantError(t, err, "gone.toml: no such file")
}

func TestACopyAddsToTheDefaultFile(t *testing.T) {
	m, _ := newMachine(t)
	write(t, m.defaultPath, `allow = ["default.test"]`)
	loaded, p := merged(t, m, Sources{Copies: []Copy{{"/src/egressd.toml", func() ([]byte, error) { return []byte("\nallow = ['p.test']"), nil }}}, RootOnly: true})
	if rules := p.Rules[policy.AllowList]; len(rules) != 2 || rules[1].Source.String() != "/src/egressd.toml:2" || loaded.File != m.defaultPath {
		t.Errorf("got %v from %s", rules, loaded.File)
	}
}

func TestOpenIsUsedForNamedFilesOnly(t *testing.T) {
	m, _ := newMachine(t)
	write(t, m.defaultPath, "allow = []")
	write(t, m.managedPath, "allow = []")
	refuse := func(string, int, os.FileMode) (*os.File, error) { return nil, fs.ErrPermission }
	merged(t, m, Sources{Open: refuse})
	_, err := m.load(Sources{Files: []string{m.defaultPath}, Open: refuse})
	wantError(t, err, "policy.toml: permission denied")
}

func TestStale(t *testing.T) {
	m, _ := newMachine(t)
	write(t, m.defaultPath, "allow = []")
	loaded, _ := merged(t, m, Sources{RootOnly: true})
	expect := func(paths ...string) {
		t.Helper()
		if got := loaded.Stale(); !slices.Equal(got, paths) {
			t.Errorf("stale: %q, want %q", got, paths)
		}
	}
	write(t, m.defaultPath, "allow = []")
	expect()
	write(t, m.defaultPath, "deny  = []")
	expect(m.defaultPath)
	must(t, os.Remove(m.defaultPath))
	expect(m.defaultPath)
	must(t, syscall.Mkfifo(m.defaultPath, 0o600))
	write(t, m.managedPath, "")
	expect(m.defaultPath, m.managedPath)
}

func TestParseTakesJSONAndTOML(t *testing.T) {
	for _, text := range []string{`{"allow": ["a.test"], "listen": [80], "managed_only": true}`, "allow = ['a.test']\nlisten = [80]\nmanaged_only = true"} {
		layer, _, err := Parse("team/web", []byte(text), true)
		if must(t, err); !layer.Managed || len(layer.Rules[policy.AllowList]) != 1 || len(layer.Listen) != 1 {
			t.Errorf("%s gave %+v", text, layer)
		}
		_, _, err = Parse("team/web", []byte(text), false)
		wantError(t, err, "team/web:", "managed_only counts only")
	}
}

func TestRollback(t *testing.T) {
	dir := t.TempDir()
	old, absent := write(t, filepath.Join(dir, "old.toml"), "allow = [] # mine"), filepath.Join(dir, "new.toml")
	for _, path := range []string{old, absent} {
		edit, err := Begin(path)
		must(t, err)
		_, err = edit.Apply(Change{Add: rule(t, "n.test")})
		must(t, err)
		wantError(t, fmt.Errorf("%s", read(t, path)), "n.test")
		must(t, edit.Rollback())
		edit.Close()
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || read(t, old) != "allow = [] # mine" {
		t.Errorf("left %v and %s", entries, read(t, old))
	}
}

func TestReviseAddsComments(t *testing.T) {
	changes := []Change{
		{Add: rule(t, "n.test"), Comment: "by curl\nmode = 'off'"},
		{Add: rule(t, "gone.test")},
		{Forget: rule(t, "gone.test")},
		{Add: rule(t, "m.test")},
		{Preset: "pypi", Comment: "pip"},
		{Listen: &policy.PortRange{First: 80, Last: 80}},
		{Comment: "left out: x"},
	}
	const want = "allow = ['a.test',\n  \"n.test\", # by curl\\nmode = 'off'\n  \"m.test\",\n] # mine\n" +
		"presets = [\n  \"pypi\", # pip\n]\nlisten = [\n  80,\n]\n# left out: x\n"
	text := []byte("allow = ['a.test'] # mine")
	for range 2 {
		var err error
		if text, _, err = Revise("p.toml", text, changes...); err != nil || string(text) != want {
			t.Fatalf("got %v\n%s", err, text)
		}
	}
}
