package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// holdConnections opens more connections to a control socket than one user may have, and keeps them.
const holdConnections = `import socket, sys, time
held = [socket.socket(socket.AF_UNIX) for _ in range(300)]
for conn in held:
    conn.connect(sys.argv[1])
held[-1].recv(1)
print("turned away", flush=True)
time.sleep(60)`

func TestAMemberCannotKeepAnotherFromTheirRun(t *testing.T) {
	m := newMemberLab(t)
	run := m.alice.keepsRunning("", "secret.test")
	sockets, err := filepath.Glob("/run/egressd/*/control.sock")
	if err != nil || len(sockets) != 1 {
		t.Fatalf("want one control socket, got %q, %v", sockets, err)
	}
	m.bob.start("exec python3 " + m.Write("hold.py", holdConnections) + " " + sockets[0]).Await("turned away")
	m.alice.types("egressd allow --for 1m secret.test").OK()
	run.Wait().OK().Says("hello from secret.test")
}

func TestAMembersPolicyOnStandardInput(t *testing.T) {
	m := newMemberLab(t)
	const run = "egressd run --policy /dev/stdin --mode off -- curl -fsS https://"
	roots := m.Write("roots.toml", `deny = ["secret.test"]`+"\n")
	m.alice.types(run + "listed.test <" + roots).OK()
	m.alice.types(run + "secret.test <" + roots).Exits(6)
	wantUnasked(t, m.Lab, "secret")

	// Root would see a process's addresses in this file, where the member who opened it sees zeros.
	m.alice.types(run + "listed.test </proc/self/stat").Exits(125).Says("name an ordinary file")
}

func TestARunIsRefusedBelowACgroupThatCannotBeNamed(t *testing.T) {
	m := newMemberLab(t)
	below := func(cgroup string) person {
		return person{m.alice.name, m.alice.app, m.Cgroup(cgroup).With("PATH=" + filepath.Dir(lab.Binary()) + ":/usr/bin:/bin")}
	}
	below("plain").types("egressd run -- true").OK()
	below("with\ttab").types("egressd run -- true").Exits(125).Says("control character")
}

func TestASuspendedRunHoldsUpNoOtherGuard(t *testing.T) {
	for name, suspend := range map[string]string{
		"stopped": `kill -TSTP $(cat session/cgroup.procs)`,
		"frozen":  `echo 1 >session/cgroup.freeze`,
	} {
		t.Run(name, func(t *testing.T) {
			m := newMemberLab(t)
			// A starting run reads the others' records under the lock on all guards, so a FIFO holds it there.
			const record = "/run/egressd/slow/owner.json"
			m.Outside.Shell("mkdir -p /run/egressd/slow; mkfifo " + record).OK()
			session := m.Cgroup("session").With("PATH=" + filepath.Dir(lab.Binary()) + ":/usr/bin:/bin")
			run := session.Command(m.alice.command("exec egressd run -- true")...)
			run.SysProcAttr.Setpgid = true // an orphaned group ignores Ctrl-Z
			m.Start(run)
			writer := m.Outside.Start("sh", "-c", "exec 3>"+record+"; rm "+record+"; echo held; exec sleep 600")
			writer.Await("held")
			m.Outside.Shell("cd " + lab.CgroupRoot + "; " + suspend).OK()

			m.bob.types("egressd run -- curl -fsS https://listed.test").OK()
		})
	}
}

func TestAMemberLearnsNoNameThatOnlyRootCanSee(t *testing.T) {
	m := newMemberLab(t)
	const present, absent = "/run/closed/roots_own_name", "/run/closed/absent"
	m.Write(present, "made-up-value-of-roots-0123456789\n")
	m.Outside.Listen("unix", "/run/closed/service.sock") // so that the folder is mirrored
	m.check(os.Chmod("/run/closed", 0o700))
	m.Egressd("run", "--", "cat", "/proc/self/mountinfo").OK().Says("roots_own_name") // the control
	wantSilentOn(t, m.alice.types("egressd run -- cat /proc/self/mountinfo").OK(), "roots_own_name")

	// The sandbox mirrors ~/.claude/ide if the link there leads anywhere.
	m.check(os.Mkdir("/run/closed/folder", 0o755))
	isMirroredBy := func(way string) bool {
		return strings.Contains(m.alice.types("mkdir -p ~/.claude ide; ln -sfn "+way+"/../../..$PWD/ide ~/.claude/ide; "+
			"egressd run -- cat /proc/self/mountinfo").OK().Stdout, "/app/ide ")
	}
	if open, closed := isMirroredBy(m.alice.app), isMirroredBy("/run/closed/folder"); !open || closed {
		t.Errorf("a link through her own folder is followed: %v, and one through root's: %v", open, closed)
	}

	// A run has read its secret through a link, which then leads elsewhere.
	m.alice.types(`echo made-up-value-of-alices-0123456789 >real; ln -s real key
		printf 'allow = ["listed.test"]\n[secrets.TOKEN]\nhosts = ["listed.test"]\nfile = "%s/key"\n' "$PWD" >own.toml`).OK()
	m.alice.keepsRunning("--policy own.toml", "secret.test")
	mountsWith := func(target string) string {
		return m.alice.types("ln -sf " + target + " key; egressd run --cgroup app -- grep -c ' /file ' /proc/self/mountinfo").OK().Stdout
	}
	if own, found, missing := mountsWith("real"), mountsWith(present), mountsWith(absent); found != missing || own == missing {
		t.Errorf("the sandbox shows %q files with her own secret, %q with one of root's, and %q with none", own, found, missing)
	}
}
