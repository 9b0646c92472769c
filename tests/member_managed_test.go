package tests

import (
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestAManagedEditReachesAMembersRun(t *testing.T) {
	m := newMemberLab(t)
	const managed = "/etc/egressd/managed.toml"
	m.alice.types(`echo 'allow = ["listed.test", "project.test"]' >own.toml`).OK()
	m.alice.keepsRunning("--policy own.toml", "secret.test")
	inAlicesRun := func(host string) lab.Result {
		return m.alice.types("egressd run --cgroup app -- curl -fsS https://" + host)
	}
	m.alice.types(`echo 'mode = "off"' >own.toml`).OK() // as the agent could

	inAlicesRun("listed.test").OK()
	m.Egressd("deny", "listed.test", "--policy", managed).OK().Says("app: + deny listed.test")
	inAlicesRun("listed.test").Exits(6)

	inAlicesRun("project.test").OK()
	m.Write(managed, `deny = ["project.test"]`+"\n")
	m.Egressd("reload").OK()
	inAlicesRun("project.test").Exits(6)

	inAlicesRun("secret.test").Exits(6)
	wantUnasked(t, m.Lab, "secret")
}
