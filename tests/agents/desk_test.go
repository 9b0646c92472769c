//go:build agents

// Package agents runs real coding agents, and the tools that they use all day, under a guard in the
// lab. Servers in the lab play the models' APIs. `make test-agents` installs the agents and runs it.
package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

const (
	uid     = 1500
	home    = "/home/dev"
	project = home + "/project"
)

func TestMain(m *testing.M) {
	// Each test gets an empty /tmp, so the lab must keep its own files elsewhere.
	if err := os.Setenv("TMPDIR", "/var/tmp"); err != nil {
		panic(err)
	}
	lab.Main(m)
}

// desk is a developer's machine: a user named dev, who may sudo and has an empty home.
type desk struct {
	*lab.Lab
	t   *testing.T
	dev *lab.Cgroup // outside every guard
}

func newDesk(t *testing.T) desk {
	agents := os.Getenv("EGRESSD_AGENTS")
	if agents == "" {
		t.Fatal("EGRESSD_AGENTS is not set: use make test-agents")
	}
	d := desk{Lab: lab.New(t), t: t}
	for folder, mode := range map[string]string{"/tmp": "1777", "/home": "755"} {
		d.must(unix.Mount("tmpfs", folder, "tmpfs", 0, "mode="+mode))
		t.Cleanup(func() { d.must(unix.Unmount(folder, unix.MNT_DETACH)) })
	}

	d.World.Site("listed.test")
	d.World.Site("unlisted.test")

	system := filepath.Dir(lab.Binary()) + ":/usr/bin:/bin"
	d.Write("/etc/sudoers", fmt.Sprintf("Defaults use_pty, !fqdn, secure_path=%q\ndev ALL=(root) NOPASSWD: ALL\n", system))
	d.Outside.Shell(fmt.Sprintf(`chmod 440 /etc/sudoers
		rm -rf /etc/claude-code /etc/codex /etc/npmrc /etc/pip.conf /etc/gitconfig /etc/profile.d/*
		useradd --uid %[1]d --user-group --home-dir %[2]s --shell /bin/bash --no-log-init dev
		install -d -o dev -g dev -m 700 %[2]s %[3]s /run/user/%[1]d`, uid, home, project)).OK()
	d.dev = d.Outside.As(uid).With("HOME="+home, "USER=dev", "SHELL=/bin/bash", "TERM=xterm-256color", "TMPDIR=/tmp",
		"PATH="+home+"/bin:"+agents+"/bin:"+system, fmt.Sprintf("XDG_RUNTIME_DIR=/run/user/%d", uid),
		// The agents carry cloud SDKs. They lie unused here, and these keep them from ever probing.
		"AWS_EC2_METADATA_DISABLED=true", "METADATA_SERVER_DETECTION=none")
	return d
}

func (d desk) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// with returns the same desk, with more in dev's environment.
func (d desk) with(env ...string) desk {
	d.dev = d.dev.With(env...)
	return d
}

// start has dev start a script in the project's folder.
func (d desk) start(script string) *lab.Process {
	d.t.Helper()
	return d.dev.Start("bash", "-ec", "cd "+project+"\n"+script)
}

// shell is start, and waits for the end.
func (d desk) shell(script string) lab.Result {
	d.t.Helper()
	return d.start(script).Wait()
}

// save writes an executable file of dev's. A relative name is taken from the project's folder.
func (d desk) save(name, content string) {
	d.t.Helper()
	d.with("FILE="+name, "CONTENT="+content).shell(`mkdir -p "$(dirname "$FILE")"; printf %s "$CONTENT" >"$FILE"; chmod +x "$FILE"`).OK()
}

// recipe returns the blocks of code under a heading of the manual's recipes.
func (d desk) recipe(heading string) (blocks []string) {
	d.t.Helper()
	page, err := os.ReadFile("../../docs/recipes.md")
	d.must(err)
	_, section, found := strings.Cut(string(page), "# "+heading+"\n")
	if !found {
		d.t.Fatalf("docs/recipes.md has no heading %q", heading)
	}
	section, _, _ = strings.Cut(section, "\n##")
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// denied returns, sorted, the names, addresses and sockets that guards have refused so far.
func (d desk) denied() (destinations []string) {
	d.t.Helper()
	for line := range strings.Lines(d.Egressd("tail", "--json", "--since", "1h", "--no-follow").OK().Stdout) {
		var e lab.Event
		d.must(json.Unmarshal([]byte(line), &e))
		if e.Host == "" {
			e.Host = e.Addr
		}
		destinations = append(destinations, e.Host)
	}
	slices.Sort(destinations)
	return slices.Compact(destinations)
}

// wantDenied requires that these, in order, are all that was refused.
func (d desk) wantDenied(destinations ...string) {
	d.t.Helper()
	if got := d.denied(); !slices.Equal(got, destinations) {
		d.t.Errorf("refused %q, want %q", got, destinations)
	}
}
