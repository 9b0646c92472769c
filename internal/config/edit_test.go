//go:build unix

package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/policy"
)

func rule(t testing.TB, text string) *policy.Rule {
	t.Helper()
	parsed, err := policy.ParseRule(text)
	must(t, err)
	return &parsed
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestEdit(t *testing.T) {
	add, forget := Change{Add: rule(t, "n.test")}, Change{Forget: rule(t, "x.test")}
	for _, c := range []struct {
		change        Change
		before, after string
	}{
		{add, "", "allow = [\n  \"n.test\",\n]\n"},
		{add, "# only", "# only\nallow = [\n  \"n.test\",\n]\n"},
		{add, `allow = [] # ]`, `allow = ["n.test"] # ]`},
		{add, `allow = ['a.test']`, `allow = ['a.test', "n.test"]`},
		{add, `allow = ['a.test',]`, `allow = ['a.test', "n.test",]`},
		{add, "allow = [ # none\n]", "allow = [ # none\n  \"n.test\",\n]"},
		{add, "allow = [\n\t'a.test' # one, two\n\t# more\n]", "allow = [\n\t'a.test', # one, two\n\t# more\n\t\"n.test\",\n]"},
		{add, "\ufeffallow = [\r\n  'a.test',\r\n]\r\n", "\ufeffallow = [\r\n  'a.test',\r\n  \"n.test\",\r\n]\r\n"},
		{add, `allow = ["N.Test."]`, `allow = ["N.Test."]`},
		{add, "deny = ['n.test']\r\n", "deny = ['n.test']\r\nallow = [\r\n  \"n.test\",\r\n]\r\n"},
		{Change{Add: rule(t, "unix:/a\"]\\\n#b"), To: policy.ExemptList}, "exempt = []", `exempt = ["unix:/a\"]\\\U0000000A#b"]`},

		{forget, `allow = ["X.test"]`, `allow = []`},
		{forget, `allow = ["x.test", "a.test"]`, `allow = ["a.test"]`},
		{forget, `allow = ["a.test", "x.test"]`, `allow = ["a.test"]`},
		{forget, `allow = ["a.test", "x.test", "b.test"]`, `allow = ["a.test", "b.test"]`},
		{forget, "allow = ['x.test', 'x.test.']\ndeny = ['x.test']", "allow = []\ndeny = []"},
		{forget, "allow = [\r\n  'x.test',\r\n  'a.test',\r\n]", "allow = [\r\n  'a.test',\r\n]"},
		{forget, "allow = [\n  'x.test', # why\n]", "allow = [\n  # why (its rule was removed)\n]"},
		{forget, "allow = ['x.test', # why\r\n  'a.test']", "allow = [ # why (its rule was removed)\r\n  'a.test']"},
		{forget, "allow = ['a.test', 'x.test', # both\n]", "allow = ['a.test', # both\n]"},
		{forget, "allow = ['x.test' # a, b\n, 'a.test']", "allow = [ # a, b (its rule was removed)\n 'a.test']"},
		{forget, `allow = ["x.test:22"] # x.test`, `allow = ["x.test:22"] # x.test`},
		{Change{Forget: rule(t, "*.com")}, `allow = [".com"]`, `allow = []`},

		{Change{Mode: new(policy.ModeAudit)}, "mode  = 'lock' # why", "mode  = \"audit\" # why"},
		{Change{Mode: new(policy.ModeAudit)}, "mode = 'audit'", "mode = 'audit'"},
		{Change{Strict: new(false)}, "allow = []\n", "allow = []\nstrict = false\n"},
		{Change{Strict: new(true)}, "strict = false\n", "strict = true\n"},
	} {
		path := write(t, filepath.Join(t.TempDir(), "p.toml"), c.before)
		changed, err := Edit(path, c.change)
		if got := read(t, path); err != nil || got != c.after || changed[0] != (c.before != c.after) {
			t.Errorf("%q: got %q, %v, %v\nwant %q", c.before, got, changed, err, c.after)
		}
	}
}

func TestEditRefusals(t *testing.T) {
	add := Change{Add: rule(t, "n.test")}
	for _, c := range []struct {
		change             Change
		name, text, reason string
	}{
		{Change{Add: rule(t, "*.com")}, "p.toml", "", "public suffix"},
		{Change{Add: rule(t, "unix:/\xff"), To: policy.DenyList}, "p.toml", "", "cannot be written"},
		{add, "p.toml", "allow = [", "p.toml:1: not valid TOML"},
		{add, "p.toml", "\nallow = 'a.test'", "p.toml:2: allow must be a list"},
		{add, "p.toml", "allow = [[]\n]", "p.toml:1: each entry must be a string"},
		{Change{Mode: new(policy.ModeOff)}, "p.toml", "mode = []", "p.toml:1: mode must be a string"},
		{add, "p.toml", "[table]", "unknown key"},
		{add, "p.toml", "[egress]\nallow = ['a.test']", `p.toml:1: unknown key "egress"`},
		{Change{Forget: rule(t, "a.test")}, "p.toml", "[egress]\nallow = ['a.test']", `p.toml:1: unknown key "egress"`},
		{add, "p.toml", "allow = [\n]\nmoed = 'off'", "p.toml:3: unknown key"},
		{add, "p.toml", "allow = [a.test]", "text goes in double quotes"},
		{add, "p.toml", "allow = [files.test]", "text goes in double quotes"},
		{add, "p.toml", "allow = [test.example]", "text goes in double quotes"},
		{add, "p.toml", "# caf\xe9\n", "not in UTF-8"},
		{add, "p.toml", "allow = [" + strings.Repeat("'a',", policy.MaxRules-1) + "'a']", "more than 200,000 rules"},
		{add, "p.toml", "allow = ['a', 'b', 'c',\n'd e', 'f', 'g', 'h']", `p.toml:2: "d e"`},
		{add, "p.toml", "allow = ['a', 'b', 'c']\nexempt = ['d',\n'*.com', 'f', 'g']", `p.toml:3: "*.com"`},
		{add, "p.toml", "allow = ['a b']", `p.toml:1: "a b"`},
		{add, "p.toml", "allow = [3221225985]", "each entry must be a string"},
		{add, "hosts.txt", "a.test\n", "format plain"},
		{add, "config.toml", "sandbox_mode = 'read-only'\n", "format codex"},
	} {
		path := write(t, filepath.Join(t.TempDir(), c.name), c.text)
		_, err := Edit(path, c.change)
		if wantError(t, err, c.reason); read(t, path) != c.text {
			t.Errorf("%q was changed", c.text)
		}
	}
}

func TestEditMakesEveryChangeOrNone(t *testing.T) {
	const text = `allow = ["*.com", "*.org", "a.test"]`
	path := write(t, filepath.Join(t.TempDir(), "p.toml"), text)
	com, org, add := Change{Forget: rule(t, "*.com")}, Change{Forget: rule(t, "*.org")}, Change{Add: rule(t, "n.test")}
	for _, changes := range [][]Change{{com, add}, {com, org, add, {Add: rule(t, "*.net")}}} {
		_, err := Edit(path, changes...)
		if wantError(t, err, "public suffix"); read(t, path) != text {
			t.Fatalf("a refused edit left %s", read(t, path))
		}
	}
	changed, err := Edit(path, com, org, add, add)
	if must(t, err); !slices.Equal(changed, []bool{true, true, true, false}) || read(t, path) != `allow = ["a.test", "n.test"]` {
		t.Errorf("got %v and %s", changed, read(t, path))
	}
}

func TestEditKeepsLinkModeAndOwner(t *testing.T) {
	dir := t.TempDir()
	target, link := write(t, filepath.Join(dir, "real", "p.toml"), "allow = []"), filepath.Join(dir, "link.toml")
	must(t, os.Symlink("real/p.toml", link))
	must(t, os.Chmod(target, 0o640))
	if os.Getuid() == 0 {
		must(t, os.Chown(target, 4242, 4243))
	}
	describe := func() string {
		info, err := os.Stat(target)
		must(t, err)
		uid, gid := owner(info)
		entries, err := os.ReadDir(filepath.Dir(target))
		return fmt.Sprint(info.Mode(), uid, gid, len(entries), err)
	}
	before := describe()
	_, err := Edit(link, Change{Add: rule(t, "n.test")})
	if must(t, err); describe() != before || read(t, target) != `allow = ["n.test"]` {
		t.Errorf("%s became %s: %s", before, describe(), read(t, target))
	}

	must(t, os.Remove(target))
	_, err = Edit(link, Change{Add: rule(t, "n.test")})
	wantError(t, err, "link.toml cannot be edited")

	fifo := filepath.Join(dir, "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	_, err = Edit(fifo, Change{Add: rule(t, "n.test")})
	wantError(t, err, "not a regular file")
}

func TestEditorsTakeTurnsAndReadersSeeWholeFiles(t *testing.T) {
	m, dir := newMachine(t)
	m.defaultPath = filepath.Join(dir, "new", "policy.toml")
	const editors, edits = 4, 10
	var group sync.WaitGroup
	for editor := range editors {
		group.Go(func() {
			for i := range edits {
				added, _ := policy.ParseRule(fmt.Sprintf("e%d-%d.test", editor, i))
				if _, err := Edit(m.defaultPath, Change{Add: &added}); err != nil {
					t.Error(err)
				}
				if loaded, err := m.load(Sources{RootOnly: true}); err != nil || len(loaded.Layers[0].Rules[policy.AllowList]) <= i {
					t.Errorf("after edit %d: %v", i, err)
				}
			}
		})
	}
	group.Wait()
	if got := strings.Count(read(t, m.defaultPath), ".test"); got != editors*edits {
		t.Errorf("%d of %d edits are in the file", got, editors*edits)
	}
}

func TestEditAfterACrash(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, ".p.toml.lock"), "")
	if changed, err := Edit(filepath.Join(dir, "p.toml"), Change{Strict: new(true)}); err != nil || !changed[0] {
		t.Errorf("a lock file that nobody holds gave %v, %v", changed, err)
	}
}

func TestTheAbridgedTextKeepsAllThatAnEditTouches(t *testing.T) {
	d, err := newDraft("p.toml", []byte("allow = ['a', 'b', # why\n'c', 'd', 'x.test', 'e', 'f', 'g']\ndeny = ['h', 'i j', 'k']"))
	must(t, err)
	changes := []Change{{Forget: rule(t, "x.test")}}
	p := newPlan(d, changes)
	p.take(changes[0])
	if p.carryOut(); d.abridged != "allow = ['d', 'e', 'g']\ndeny = ['h', 'i j', 'k']" {
		t.Errorf("got %q", d.abridged)
	}
}

// FuzzEdit adds a rule to any file that loads, and forgets another: nothing else may change.
func FuzzEdit(f *testing.F) {
	f.Add("allow = [ # a\r\n 'x.test' # b, c\r\n , \"\"\"a.test\"\"\", 'x.test']\ndeny=['x.test','b.test',\n'x.test'\n]", "unix:/a\"b")
	f.Fuzz(func(t *testing.T, text, addition string) {
		added, err := policy.ParseRule(addition)
		file := foreign.Parse("p.toml", []byte(text), nil)
		before := foreign.Read(file)
		if err != nil || checkWritable(added, policy.DenyList) != nil || before.Err() != nil || file.Format != foreign.Native || !strings.HasSuffix(text, file.Text) {
			return
		}
		edited, _, err := Revise("p.toml", []byte(text), Change{Forget: rule(t, "x.test"), Add: &added, To: policy.DenyList})
		must(t, err)
		after := foreign.Read(foreign.Parse("p.toml", edited, nil))
		must(t, after.Err())
		for _, list := range policy.Lists {
			want := slices.DeleteFunc(spellings(before.Layer.Rules[list]), func(s string) bool { return s == "x.test" })
			if list == policy.DenyList && !slices.Contains(want, added.String()) {
				want = append(want, added.String())
			}
			if got := spellings(after.Layer.Rules[list]); !slices.Equal(got, want) || strings.Count(string(edited), "#") < strings.Count(text, "#") {
				t.Fatalf("%s is %q, want %q, in %q", list, got, want, edited)
			}
		}
	})
}

func BenchmarkRevise10000Changes(b *testing.B) {
	text := []byte(manyRules(100_000))
	var changes []Change
	for i := range 5000 {
		changes = append(changes, Change{Add: rule(b, fmt.Sprintf("n%d.test", i))}, Change{Forget: rule(b, fmt.Sprintf("host%d.example.com", i))})
	}
	for b.Loop() {
		_, _, err := Revise("p.toml", text, changes...)
		must(b, err)
	}
}

func spellings(rules []policy.Rule) (texts []string) {
	for _, r := range rules {
		texts = append(texts, r.String())
	}
	return texts
}

func BenchmarkEdit100000(b *testing.B) {
	changes := []Change{{Add: rule(b, "n.test")}, {Forget: rule(b, "n.test")}}
	eachLongList(b, func(b *testing.B, m machine) {
		for i := 0; b.Loop(); i++ {
			if changed, err := Edit(m.defaultPath, changes[i%2]); err != nil || !changed[0] {
				b.Fatal(changed, err)
			}
		}
	})
}
