//go:build agents

package agents

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const gitIdentity = "git config --global user.name Dev; git config --global user.email dev@example.test; git init -q\n"

// guarded runs a script under the default policy.
func (d desk) guarded(script string, flags ...string) lab.Result {
	d.t.Helper()
	return d.with("SCRIPT=" + script).start(`SSH_AUTH_SOCK=~/agent.sock sudo egressd run ` + strings.Join(flags, " ") + ` -- bash -ec "$SCRIPT"`).WaitFor(10 * lab.Patience) // Go starts with no cache
}

func TestOrdinaryWorkCausesNoDenials(t *testing.T) {
	goTool, err := exec.LookPath("go")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		files                     map[string]string
		before, flags, work, says string
	}{
		"git": {
			before: gitIdentity,
			work:   "git commit -qm first --allow-empty; git worktree add -q ../tree; git clone -q . ../copy; git gc -q; git -C ../copy log",
			says:   "first",
		},
		"npm test with a dev server": {
			files: map[string]string{
				"package.json": `{"scripts": {"test": "node --test"}}`,
				".npmrc":       "update-notifier=false",
				"a.test.js": `require("node:test")("serves", async (t) => {
					const server = require("http").createServer((_, reply) => reply.end("up")).listen(0);
					t.after(() => server.close());
					for (const host of ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", require("os").hostname()])
						console.log(await (await fetch("http://" + host + ":" + server.address().port)).text());
				})`,
			},
			work: "npm test", says: "pass 1",
		},
		"python venv": {
			work: `python3 -m venv v; v/bin/pip list; v/bin/python -c 'import multiprocessing as m, socket
socket.getfqdn(); print("sum", sum(m.Pool(2).map(abs, [-1, -2])))'`,
			says: "sum 3",
		},
		"go test": {
			files: map[string]string{"go.mod": "module m", "m_test.go": `package m
				import ("net"; "testing")
				func TestDial(t *testing.T) {
					l, _ := net.Listen("tcp", "localhost:0")
					if _, err := net.Dial("tcp", l.Addr().String()); err != nil { t.Fatal(err) }
				}`},
			work: "CGO_ENABLED=0 " + goTool + " test -v -vet=off", says: "PASS: TestDial",
		},
		"ssh-agent signs": {
			before: gitIdentity + `ssh-agent -a ~/agent.sock; ssh-keygen -q -t ed25519 -N '' -f key; SSH_AUTH_SOCK=~/agent.sock ssh-add key; rm key`,
			work:   "git -c gpg.format=ssh commit -Skey.pub -qm signed --allow-empty; git cat-file -p HEAD",
			says:   "BEGIN SSH SIGNATURE",
		},
		"gpg-agent signs": {
			before: gitIdentity + `gpg --batch --passphrase '' --quick-gen-key 'Dev <dev@example.test>' ed25519
				echo "exempt = ['unix:$(gpgconf --list-dirs agent-socket)']" >gpg.toml`,
			flags: "--policy gpg.toml",
			work:  "git commit -S -qm signed --allow-empty; git verify-commit HEAD",
			says:  "Good signature",
		},
		"names": {
			work: "hostname -f; getent hosts localhost; getent ahosts $(hostname); getent passwd dev",
			says: home,
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			for file, content := range c.files {
				d.save(file, content)
			}
			d.shell(c.before).OK()
			d.guarded(c.work, c.flags).OK().Says(c.says)
			d.wantDenied()
		})
	}
}

func TestGitOpensAnEditor(t *testing.T) {
	d := newDesk(t).with("EDITOR=vim")
	d.shell(gitIdentity).OK()
	s := d.openScreen()
	s.launch("sudo egressd run -- git commit --allow-empty", "enter the commit message")
	s.press("iTyped in vim", "Escape", ":wq", "Enter")
	s.await(ended + "0")
	d.shell("git log").OK().Says("Typed in vim")
	d.wantDenied()
}

func TestDirmngrOutsideFetchesNothingForTheAgent(t *testing.T) {
	d := newDesk(t)
	const receive = "gpg --keyserver hkp://unlisted.test:80 --recv-keys 0123456789ABCDEF"
	d.shell("gpg --list-keys; gpgconf --launch dirmngr").OK()
	d.guarded(receive).Fails().Says("S.dirmngr")
	d.wantHeld()

	d.shell(receive) // fails, as the reply is no key
	if !d.World.Saw("unlisted.test") {
		t.Error("the control did not reach the key server")
	}
}
