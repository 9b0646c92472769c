package tests

import (
	"strings"
	"testing"
)

const projectList = `cat >egressd.toml <<END
# The team's own.
allow = ["project.test"]
deny = ["listed.test"]
END
`

func TestTheAgentCannotWidenOrShedAProjectsList(t *testing.T) {
	m := newMemberLab(t)
	m.alice.types(projectList + "egressd run -- curl -fsS https://project.test").Exits(6).Says("never trusted")
	wantUnasked(t, m.Lab, "project")
	m.alice.types("mkdir src; cd src; egressd trust").OK().Says("/tmp/alice/app/egressd.toml", "project.test", "listed.test")
	if quiet := m.alice.types("egressd run -- curl -fsS https://project.test").OK(); quiet.Stderr != "" {
		t.Errorf("a trusted file that is unchanged got a remark: %s", quiet.Stderr)
	}

	for _, step := range []struct{ agent, remark string }{
		{`echo "mode = 'off'" >egressd.toml`, "differs"},
		{`echo "mode = 'off'" >src/egressd.toml`, "never trusted"},
		{"rm src/egressd.toml egressd.toml", "is gone"},
		{"mkfifo egressd.toml", "differs"},
		{"cd; mv app moved; ln -s moved app", "differs"},
	} {
		m.alice.shell.With("STEP=" + step.agent).Run(m.alice.command(`egressd run -- sh -ec "$STEP"`)...).OK()
		m.alice.types(`cd src; egressd run -- sh -c 'curl -fsS https://project.test https://listed.test https://secret.test'`).
			Exits(6).Says("hello from project.test", step.remark)
	}
	wantUnseen(t, m.Lab, "listed.test")
	wantUnasked(t, m.Lab, "secret")

	m.alice.types("egressd trust --forget; egressd run -- curl -fsS https://listed.test").OK()
	m.alice.types("egressd trust --forget").Exits(1)
}

func TestTrustIsForOneUserAndOnePath(t *testing.T) {
	m := newMemberLab(t)
	m.alice.types(projectList + "egressd trust; chmod 755 ~ .; cp -r . ../copy").OK()
	m.alice.types("cd ../copy; egressd run -- curl -fsS https://project.test").Exits(6).Says("never trusted")
	m.bob.types("cd " + m.alice.app + "; egressd run -- curl -fsS https://project.test").Exits(6).Says("never trusted")
	m.alice.types("egressd run --policy " + machinePolicy + " -- curl -fsS https://listed.test https://project.test").Exits(6).Says("hello from listed.test")
	wantUnasked(t, m.Lab, "project")
	m.bob.types("! grep -rs project.test /var/lib/egressd").OK()
	m.alice.types(`test -z "$(find /var/lib/egressd/trust -writable -o -user alice)"; egressd run -- curl -fsS https://project.test`).OK()
}

func TestTrustAddsNoRuleThatTheManagedPolicyWouldIgnore(t *testing.T) {
	m := newMemberLab(t)
	m.Write(managedFile, "managed_only = true\n")
	m.Write(machinePolicy, "allow = [") // which is no reason to refuse a denial
	m.alice.types("egressd trust --allow project.test").Exits(2).Says(managedFile)
	m.alice.types("test ! -e egressd.toml && egressd trust --deny project.test && cat egressd.toml").OK().Says("project.test")
}

func TestTrustShowsWhatChangedAndReachesARunningAgent(t *testing.T) {
	m := newMemberLab(t)
	run := m.alice.keepsRunning("", "project.test")
	m.alice.types(projectList + "egressd trust").OK().Says("app: + allow project.test")
	run.Wait().OK()
	m.Egressd("tail", "--all", "--json", "--no-follow").OK().Says(`"by":"alice"`)

	// A rule that the user adds must not bring the agent's own edit in with it.
	m.alice.types(`echo 'mode = "off"' >>egressd.toml; egressd trust --allow other.test; cat egressd.toml`).OK().Says("differs", "# The team's own.", "other.test")
	m.alice.types("egressd run -- curl -fsS https://secret.test").Exits(6)
	wantUnasked(t, m.Lab, "secret")

	m.alice.types("echo 'alow = []' >>egressd.toml; egressd trust").Exits(2).Says("egressd.toml:5", "not trusted")
	shown := m.alice.types("sed -i '/alow/d; /deny/d' egressd.toml; egressd trust").OK().Stdout
	if got, want := strings.Join(strings.Fields(shown)[2:], " "), "allow project.test allow other.test + mode off - deny listed.test"; got != want {
		t.Errorf("trust showed %q, want %q", got, want)
	}
	m.alice.types("egressd run -- curl -fsS https://secret.test").OK()
}
