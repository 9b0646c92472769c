package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressd/egressd/packaging"
	"github.com/egressd/egressd/tests/lab"
)

const machinePolicy = "/etc/egressd/policy.toml"

// memberLab has the packages' sudoers rule and no other. alice and bob are in the group egressd,
// and guest is not. The machine's policy allows listed.test.
type memberLab struct {
	sandboxLab
	alice, bob, guest person
}

// person types at a shell of their own, outside every guard, in the folder ~/app.
type person struct {
	name, app string
	shell     *lab.Cgroup
}

func newMemberLab(t *testing.T) memberLab {
	m := memberLab{sandboxLab: newSandboxLab(t)}
	m.Outside.Shell("sed -i /^egressd:/d /etc/group; echo egressd:x:4800:alice,bob >>/etc/group").OK()
	m.alice, m.bob, m.guest = m.addPerson("alice", 4801), m.addPerson("bob", 4802), m.addPerson("guest", 4803)
	rules := strings.ReplaceAll(readText(t, "../packaging/sudoers"), packaging.Binary, lab.Binary())
	m.Write("/etc/sudoers", "Defaults env_reset, !fqdn, use_pty\n"+rules)
	m.check(os.Chmod("/etc/sudoers", 0o440))
	m.Write(machinePolicy, `allow = ["listed.test"]`+"\n")
	for _, host := range []string{"listed.test", "project.test", "secret.test"} {
		m.World.Site(host)
	}
	return m
}

func (m memberLab) addPerson(name string, uid int) person {
	home := "/tmp/" + name
	m.Outside.Shell(fmt.Sprintf(`echo '%[1]s:*:%[2]d:%[2]d::%[3]s:/bin/sh' >>/etc/passwd
		echo '%[1]s:x:%[2]d:' >>/etc/group; echo '%[1]s:*:20000::::::' >>/etc/shadow
		install -d -m 700 -o %[1]s -g %[1]s %[3]s %[3]s/app`, name, uid, home)).OK()
	path := filepath.Dir(lab.Binary()) + ":/usr/bin:/bin"
	return person{name, home + "/app", m.Outside.With("HOME="+home, "USER="+name, "PATH="+path)}
}

func (p person) command(script string) []string {
	return []string{"setpriv", "--reuid", p.name, "--regid", p.name, "--init-groups", "sh", "-ec", "cd " + p.app + "\n" + script}
}

func (p person) start(script string) *lab.Process { return p.shell.Start(p.command(script)...) }
func (p person) types(script string) lab.Result   { return p.start(script).Wait() }

// keepsRunning starts a run that tries host until it gets through, and returns once it has tried.
func (p person) keepsRunning(flags, host string) *lab.Process {
	run := p.start("exec egressd run " + flags + " -- sh -c 'until curl -fsS https://" + host + "; do sleep 0.1; done'")
	run.Await("curl: (")
	return run
}

func wantSilentOn(t *testing.T, result lab.Result, text string) {
	t.Helper()
	if strings.Contains(result.Stdout+result.Stderr, text) {
		t.Errorf("%q is in the output:\n%s%s", text, result.Stdout, result.Stderr)
	}
}

func TestAMemberRunsWithNoSudo(t *testing.T) {
	m := newMemberLab(t)
	m.alice.types(`egressd run -- curl -fsS https://listed.test https://secret.test`).Exits(6).Says("hello from listed.test", "secret.test")
	wantUnasked(t, m.Lab, "secret")
	m.alice.types(`echo 'allow = ["secret.test"]' >own.toml; egressd run --policy own.toml -- curl -fsS https://secret.test`).OK()

	result := m.alice.types(`KEY='a b' EGRESSD_ARG_9=stray egressd run --preset claude -- sh -c '
		printf "[%s]" "$(id -un)" "$PWD" "$KEY" "$@"; env; exit 42' sh '' 'two
lines' --user`).Exits(42).Says("[alice][/tmp/alice/app][a b][][two\nlines][--user]")
	wantSilentOn(t, result, "EGRESSD_ARG")

	m.guest.types("egressd run -- touch ran").Exits(125).Says("group egressd")
	m.guest.types("test ! -e ran").OK()
}

func TestAMemberGetsNoneOfRootsRights(t *testing.T) {
	m := newMemberLab(t)
	const private = "/run/lab/private.toml"
	m.check(os.Chmod(m.Write(private, "roots_own_words = 1\n"), 0o600))
	m.bob.types(`echo 'allow = ["bobs-own-words.test"]' >list.toml`).OK()
	m.Egressd("run", "--policy", private, "--", "true").Exits(125).Says("roots_own_words") // the control

	for _, path := range []string{private, m.bob.app + "/list.toml", "/proc/self/environ", "/proc/self/root" + private} {
		wantSilentOn(t, m.alice.types("egressd run --policy "+path+" -- true").Exits(125), "own")
		wantSilentOn(t, m.alice.types("ln -sf "+path+" egressd.toml; egressd trust").Exits(2), "own")
	}
	m.alice.types("rm egressd.toml; egressd trust --allow a.test " + m.bob.app).Exits(2)
	for _, path := range []string{private, "/etc/planted", m.bob.app + "/planted"} {
		m.alice.types("egressd run --report " + path + " -- touch ran").Exits(125).Says("permission denied")
	}
	m.Outside.Shell("grep -q roots_own_words " + private + "; test ! -e /etc/planted; test \"$(ls /tmp/bob/app)\" = list.toml").OK()

	// The sandbox mirrors the folder of a refused socket, and the member chooses which are refused.
	m.Write("/run/closed/inner/roots_own_name", "roots_own_words")
	m.Outside.Listen("unix", "/run/closed/inner/service.sock")
	for _, mode := range []os.FileMode{0o700, 0o750} {
		m.check(os.Chmod("/run/closed", mode))
		look := "egressd run --deny unix:/run/closed/inner/service.sock -- sh -c 'ls -R /run/closed; cat /run/closed/inner/*_name; echo looked'"
		wantSilentOn(t, m.alice.types(look).OK().Says("looked"), "roots_own")
	}

	// A member can call the sudoers rule directly, with any arguments in the environment.
	asMember := func(args ...string) lab.Result {
		var settings string
		for i, arg := range args {
			settings += fmt.Sprintf("EGRESSD_ARG_%d=%s ", i, arg)
		}
		return m.alice.types(settings + "SUDO_UID=0 sudo -n " + lab.Binary() + " as-member")
	}
	asMember("run", "id", "-un").OK().Says("alice")
	asMember("run", "--user", "root", "touch", "ran").Exits(125).Says("--user needs root")
	m.Cgroup("other.slice").Attach("")
	asMember("run", "--cgroup", "other.slice", "touch", "ran").Exits(125).Says("needs root")
	for _, args := range [][]string{{}, {"off"}, {"detach", "--all"}, {"check", private}, {"manual", "/etc/planted"}, {"__complete", "run", ""}} {
		asMember(args...).Exits(2).Says("is how")
	}
	for _, command := range []string{"allow secret.test", "off", "detach --all", "attach --cgroup mine"} {
		m.alice.types("egressd " + command).Exits(2)
	}
	m.alice.types("test ! -e ran").OK()

	m.alice.types("egressd trust --allow secret.test").OK()
	m.Write(managedFile, "managed_only = true\n")
	m.alice.types("egressd run --mode off --allow secret.test -- curl -fsS https://secret.test").Exits(6)
	wantUnasked(t, m.Lab, "secret")
}

func TestAMemberSteersOnlyTheirOwnRuns(t *testing.T) {
	m := newMemberLab(t)
	m.Attach("")
	run := m.alice.keepsRunning("--name alices-work", "secret.test")
	var status struct{ Cgroup string }
	decodeLine(t, m.alice.types("egressd status --json --cgroup alices-work").OK().Stdout, &status)

	for _, name := range []string{"alices-work", status.Cgroup} {
		for _, command := range []string{
			"pause 1m", "allow --for 1m secret.test", "ask --approve secret.test", "ask --json", "reload", "status",
			"tail --since 1h --no-follow", "suggest", "explain secret.test", "run",
		} {
			if command += " --cgroup " + name; strings.HasPrefix(command, "run") {
				command += " -- true"
			}
			wantSilentOn(t, m.bob.types("egressd "+command).Fails(), "listed.test")
		}
	}
	seen := m.bob.types("egressd status; egressd tail --since 1h --no-follow; grep -rs -e secret.test -e alices-work /run/egressd /var/log/egressd || :")
	wantSilentOn(t, seen.OK().Says("agent.slice"), "secret.test")
	wantSilentOn(t, seen, "alices-work")
	m.alice.types("egressd pause 1m --cgroup agent.slice").Exits(2).Says("root")
	wantUnasked(t, m.Lab, "secret")

	m.alice.types("egressd tail --since 1h --no-follow").OK().Says("secret.test")
	m.alice.types("egressd run --cgroup alices-work -- curl -fsS https://listed.test").OK()
	m.alice.types("egressd allow --for 1m secret.test").OK().Says("alices-work")
	run.Wait().OK().Says("hello from secret.test")

	run = m.alice.keepsRunning("", "project.test")
	m.alice.types("egressd pause 1m").OK().Says("app: paused")
	run.Wait().OK()
}

func TestNothingInsideAGuardActsAsItsUser(t *testing.T) {
	m := newMemberLab(t)
	slice := m.Attach("")
	m.alice.keepsRunning("--name other", "secret.test")
	// A service in the slice has no sandbox, so sudo works there.
	service := person{m.alice.name, m.alice.app, slice.With("PATH=" + filepath.Dir(lab.Binary()) + ":/usr/bin:/bin")}
	attempts := `echo 'allow = ["secret.test"]' >egressd.toml
		for command in trust "run --mode off -- true" "pause 1m" "pause 1m --cgroup other" "allow --for 1m secret.test" \
			"ask --approve secret.test" "status --cgroup other" "ask --json --cgroup other" "run --cgroup other -- true"; do
			if egressd $command; then echo "passed: $command"; fi
		done
		if EGRESSD_ARG_0=trust sudo -n "$(command -v egressd)" as-member; then echo "passed: sudo"; fi
		echo tried`
	m.alice.types("cat >attempts <<'END'\n" + attempts + "\nEND").OK()
	wantSilentOn(t, m.alice.types("egressd run -- sh attempts").OK().Says("tried"), "passed:")
	wantSilentOn(t, service.types("sh attempts").OK().Says("tried"), "passed:")
	m.alice.types("egressd run -- curl -fsS https://secret.test").Exits(6).Says("never trusted")
	wantUnasked(t, m.Lab, "secret")

	m.alice.types("egressd trust; egressd run -- curl -fsS https://secret.test").OK()
}

func TestAMemberCannotHoldBackRootsEdit(t *testing.T) {
	m := newMemberLab(t)
	m.alice.types(`echo 'allow = ["project.test"]' >own.toml`).OK()
	m.alice.keepsRunning("--policy "+machinePolicy+" --policy own.toml", "secret.test")
	inAlicesRun := func(host string) lab.Result {
		return m.alice.types("egressd run --cgroup app -- curl -fsS https://" + host)
	}
	inAlicesRun("listed.test").OK()
	m.alice.types(`echo 'mode = "off"' >own.toml`).OK() // as the agent could
	m.Egressd("deny", "listed.test").OK().Says("app: + deny listed.test")
	inAlicesRun("listed.test").Exits(6)
	inAlicesRun("secret.test").Exits(6)
	inAlicesRun("project.test").OK()

	// bob's run names a file of root's that then goes, so no reload of it can succeed.
	passing := m.Write("passing.toml", `allow = ["a.test"]`)
	m.bob.keepsRunning("--policy "+machinePolicy+" --policy "+passing, "secret.test")
	m.check(os.Remove(passing))
	m.Egressd("deny", "project.test").Exits(2).Says("a run of user 4802")
	inAlicesRun("project.test").Exits(6)
	wantUnasked(t, m.Lab, "secret")
}

// rawRequest sends a request to a control socket, past the commands' own checks, and prints the reply.
// With "handed", a child connects and stays alive without the connection, as would a process that
// had been given the child's id.
const rawRequest = `import os, socket, sys
path, request, how = sys.argv[1:]
conn, (ready, tell) = socket.socket(socket.AF_UNIX), os.pipe()
if how != "handed":
    conn.connect(path)
elif os.fork() == 0:
    conn.connect(path), conn.close(), os.write(tell, b"x"), os.close(1), os.close(2)
    os.execvp("sleep", ["sleep", "60"])
else:
    os.read(ready, 1)
conn.sendall(request.encode())
print(conn.makefile().readline())`

func TestTheDaemonItselfChecksWhoAsks(t *testing.T) {
	m := newMemberLab(t)
	run := m.alice.keepsRunning("", "secret.test")
	sockets, err := filepath.Glob("/run/egressd/*/control.sock")
	if err != nil || len(sockets) != 1 {
		t.Fatalf("want one control socket, got %q, %v", sockets, err)
	}
	script := m.Write("request.py", rawRequest)
	send := func(p person, op, how string) lab.Result {
		return p.types(fmt.Sprintf(`python3 %s %s '{"Op":"%s","For":60000000000}' %s`, script, sockets[0], op, how))
	}
	service := person{m.alice.name, m.alice.app, m.Attach("exempt = [\"unix:/run/egressd/\"]").Cgroup}
	for _, op := range []string{"pause", "status", "tail"} {
		send(m.bob, op, "own").OK().Says("another user's run")
		send(service, op, "own").OK().Says("under the guard")
		send(m.alice, op, "handed").OK().Says("no longer holds")
	}
	send(m.alice, "stop", "own").OK().Says("needs root")
	wantUnasked(t, m.Lab, "secret")

	send(m.alice, "pause", "own").OK().Says("paused")
	run.Wait().OK()
}
