package firstpolicy

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

const testID = 4242

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// userWith returns a user whose home holds files, and whose PATH holds only its bin folder.
func userWith(t *testing.T, files map[string]string, env ...string) User {
	t.Helper()
	home, err := os.MkdirTemp("", "survey")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(home)) })
	must(t, os.Chown(home, testID, testID))
	for name, text := range files {
		if strings.HasPrefix(name, "bin/") {
			text = "#!/bin/sh\n" + text
		}
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o755))
	}
	env = append([]string{"HOME=" + home, "PATH=" + home + "/bin"}, env...)
	return User{"ada", &syscall.Credential{Uid: testID, Gid: testID}, env}
}

func drafted(ctx context.Context, t *testing.T, user User) (text string, warnings []string) {
	t.Helper()
	doc, warnings := Draft(ctx, user)
	var out strings.Builder
	must(t, doc.Write(&out))
	if all := out.String() + strings.Join(warnings, ""); strings.Contains(strings.ToLower(all), "s3cret") {
		t.Errorf("a credential is in\n%s", all)
	}
	return out.String(), warnings
}

func expectAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %s in\n%s", part, text)
		}
	}
}

func TestEveryTool(t *testing.T) {
	got, warnings := drafted(t.Context(), t, userWith(t, map[string]string{
		"bin/claude":     "exit 1",
		".codex/history": "",
		"bin/npm": `[ $2 = get ] && echo https://me:s3cret@NPM.example/s3cret/ ||
			printf '%s\n' '@corp:registry = "https://corp.example:8443"' '; @x:registry = "https://no.example"'`,
		"bin/yarn":           `[ $3 = registry ] && echo undefined || echo https://npm.example`,
		"bin/pnpm":           `echo 'Update at https://no.example'; echo http://localhost:4873/`,
		"bin/go":             `echo 'file:///m,go.example|https://s3cret@go2.example,direct,no.example'; echo 'db.example+a/b+c https://sum.example/x'`,
		"bin/pip3":           `printf '%s\r\n' "global.index-url='https://pip.example/simple'" "global.extra-index-url='\nhttps://a.example\nhttp://10.0.0.5/'"`,
		"bin/cargo":          "exit 1",
		".cargo/config.toml": "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://crates.example/'",
		"bin/micromamba":     `echo '{"channels":["https://conda.example/t/s3cret/main/noarch","file:///c"]}'`,
		"bin/apt-get":        `printf 'Repo-URI: %s\n' http://apt.example/d/ cdrom://[x]/ mirror+file:$HOME/mirrors/`,
		"mirrors":            "# http://no.example\nhttps://mirror.example/d\tpriority:1\n",
	}, "https_proxy=http://me:s3cret@proxy.example:3128/"))
	want := `# A first policy, from the settings of the user ada. Read it before you use it:
# "inspect" holds the presets to your own account and to downloads, but any other host
# that takes uploads can be sent anything.
# The proxy is the one in https_proxy.

mode = "lock"
inspect = true
proxy = "proxy.example:3128"

presets = [
  "claude", # claude is installed
  "codex",  # found ~/.codex
]

allow = [
  "GET https://npm.example/",       # npm config get registry; downloads only; yarn config get npmRegistryServer
  "POST https://npm.example/*/-/npm/v1/security", # the audit that an install sends
  "POST https://npm.example/-/npm/v1/security", # the audit that an install sends
  "GET https://corp.example:8443/", # npm's scoped registries; downloads only
  "POST https://corp.example:8443/-/npm/v1/security", # the audit that an install sends
  "go.example",                     # go env GOPROXY; takes uploads, as any module path is passed on
  "go2.example",                    # go env GOPROXY; takes uploads, as any module path is passed on
  "sum.example",                    # go env GOSUMDB
  "pip.example",                    # pip3 config list
  "a.example",                      # pip3 config list
  "crates.example",                 # cargo's settings
  "conda.example",                  # micromamba info --json
  "apt.example",                    # apt-get indextargets
  "mirror.example",                 # apt-get indextargets
]

exempt = [
  "localhost:4873", # pnpm config get registry; takes uploads
  "10.0.0.5:80",    # pip3 config list
]
`
	body, _, _ := strings.Cut(got, "\n# For git")
	if diff := cmp.Diff(want, body); diff != "" || len(warnings) > 0 {
		t.Error(diff, warnings)
	}
}

func TestReposComeFromTheCheckoutsRemote(t *testing.T) {
	git, err := exec.LookPath("git")
	must(t, err)
	user := userWith(t, map[string]string{"bin/git": `exec ` + git + ` "$@"`, "app/src/main.go": ""})
	t.Chdir(user.inHome("app/src"))
	if got, _ := drafted(t.Context(), t, user); strings.Contains(got, "\nrepos") || strings.Contains(got, `  "github",`) {
		t.Errorf("outside a checkout:\n%s", got)
	}
	for _, command := range []string{
		"init --quiet ..", "remote add origin https://me:s3cret@github.com/Ada/App.git", "remote add upstream git@github.com:acme/app.git",
		"remote add all https://github.com/acme/*", "remote add lab git@gitlab.example:acme/lab.git", "remote add near acme/near",
	} {
		must(t, exec.Command(git, strings.Fields(command)...).Run())
	}
	got, _ := drafted(t.Context(), t, user)
	expectAll(t, got, "repos = [\n  \"ada/app\", # this checkout's remote origin\n]", `  "github",`, `the remote upstream, add "acme/app"`)
	if strings.Count(got, "acme/") != 1 {
		t.Errorf("another remote was taken:\n%s", got)
	}
}

func TestRegistryThatNpmProtects(t *testing.T) {
	got, warnings := drafted(t.Context(), t, userWith(t, map[string]string{
		"bin/claude": "",
		"bin/npm":    `[ $2 = list ] && echo 'registry = "https://s3cret:***@npm.example/"'`,
	}))
	if expectAll(t, got, `"GET https://npm.example/",`, "# npm config list; downloads only"); len(warnings) > 0 {
		t.Error(warnings)
	}
}

func TestToolsWithoutMirrorsGetTheirPresets(t *testing.T) {
	got, _ := drafted(t.Context(), t, userWith(t, map[string]string{"bin/pip": "", "bin/cargo": "", "bin/go": "echo off; echo off"}))
	expectAll(t, got, `"pypi",`, `"cargo",`, "allow = []", "found no agent")
}

func TestBadAnswersAreNamedAndTheRestIsKept(t *testing.T) {
	got, warnings := drafted(t.Context(), t, userWith(t, map[string]string{
		"bin/claude":         "",
		"bin/yarn":           "echo s3cret >&2; exit 3",
		"bin/pnpm":           "echo https://s3cret/x@a.example/",
		"bin/conda":          "echo s3cret",
		"bin/pip":            "exec /usr/bin/yes",
		"bin/apt-get":        "echo Repo-URI: http://169.254.77.5/",
		"bin/cargo":          "",
		".cargo/config.toml": "token = s3cret",
		"bin/go":             "echo go.example",
	}))
	expectAll(t, got, `"go.example",`)
	expectAll(t, strings.Join(warnings, "\n"), "exit status 3", "pnpm config get registry gives", "`conda info --json` printed",
		"`pip config list` failed", "indextargets gives", "cargo's settings")
}

func TestToolsRunTogetherAndAreStopped(t *testing.T) {
	user := userWith(t, map[string]string{
		"bin/yarn": `: >$HOME/yarn; /bin/sleep 60`,
		"bin/go":   `: >$HOME/go; /bin/sleep 60`,
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for _, mark := range []string{"yarn", "go"} {
			for _, err := os.Stat(user.inHome(mark)); err != nil && ctx.Err() == nil; _, err = os.Stat(user.inHome(mark)) {
				time.Sleep(time.Millisecond)
			}
		}
		cancel()
	}()
	got, _ := drafted(ctx, t, user)
	if _, err := os.Stat(user.inHome("go")); err != nil || strings.Count(got, "no answer in time") != 2 {
		t.Errorf("%v:\n%s", err, got)
	}
}

func TestNeverAsRoot(t *testing.T) {
	user := userWith(t, map[string]string{
		"bin/go":             `echo u$(/usr/bin/id -u)-g$(/usr/bin/id -G).example`,
		"bin/cargo":          "",
		".cargo/config.toml": "registries.x.index = 'https://s3cret.example'",
	})
	must(t, os.Chmod(user.inHome(".cargo/config.toml"), 0o600))
	got, _ := drafted(t.Context(), t, user)
	expectAll(t, got, `"u4242-g4242.example"`, "cannot be read as the user ada")
	for _, user.Credential = range []*syscall.Credential{nil, {}} {
		got, _ = drafted(t.Context(), t, user)
		expectAll(t, got, "allow = []", "never run as root")
	}
}

func TestRelativePathIsIgnored(t *testing.T) {
	user := userWith(t, map[string]string{"bin/go": ""}, "PATH=bin:")
	t.Chdir(user.inHome(""))
	if path, err := user.lookPath("go"); !errors.Is(err, errNotInstalled) {
		t.Error(path, err)
	}
}

func TestRealApt(t *testing.T) {
	apt, err := exec.LookPath("apt-get")
	must(t, err)
	user := userWith(t, map[string]string{
		"bin/apt-get":  `exec ` + apt + ` -o Dir::Etc::SourceList=$HOME/sources.list -o Dir::Etc::SourceParts=/nonexistent "$@"`,
		"sources.list": "deb https://me:s3cret@apt.example:8443/debian stable main\n",
	})
	got, _ := drafted(t.Context(), t, user)
	expectAll(t, got, `"apt.example:8443",`)
}

func FuzzAnswersGiveOnlyExactRules(f *testing.F) {
	for _, seed := range []string{
		"https://*.example/\n", "a.example|b,off\nc+d e", "x.index-url='http://[::1]:1'", `{"channels":["http://a"]}`,
		"[source.crates-io]\nreplace-with='crates-io'", "Repo-URI: http://unix:81",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		var d draft
		for _, tool := range tools {
			if tool.read != nil {
				d.addAnswer(tool.read(question{ctx: t.Context()}, output))
			}
		}
		a, _ := readCargo(output)
		d.addAnswer(a)
		must(t, d.Write(&strings.Builder{}))
		for _, list := range policy.Lists {
			for _, entry := range d.Rules[list] {
				if rule := entry.Value; rule.Validate(list) != nil || rule.Pattern.IsWildcard() {
					t.Errorf("%q gave %s", output, rule)
				}
			}
		}
	})
}
