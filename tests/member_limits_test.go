package tests

import (
	"path/filepath"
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
