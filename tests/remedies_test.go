package tests

import (
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// withTrust is the guard's cgroup with the variables that make clients trust it.
func withTrust(guard *lab.Guard) *lab.Cgroup {
	return guard.With(strings.Split(strings.TrimSpace(guard.Control("env").OK().Stdout), "\n")...)
}

func TestSuggestProposesRequestRulesForAnInspectedHost(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	const work = "curl -fsS https://api.test/docs/a; curl -fsS -d x 'https://api.test/v1/jobs?key=hush'; curl -fsS https://api.test/status"
	guard := l.Attach("mode = \"audit\"\n" + allow("GET https://api.test/docs"))
	withTrust(guard).Shell(work).OK()

	suggested := guard.Control("suggest").OK().Says(`"POST https://api.test/v1/jobs"`, `"GET https://api.test/status"`).Stdout
	if strings.Contains(suggested, `"api.test"`) || strings.Contains(suggested, "hush") {
		t.Errorf("the whole host, or a query, is in\n%s", suggested)
	}
	guard.Reload(suggested).OK()
	withTrust(guard).Shell(work).OK()

	curl(withTrust(guard), "-X", "DELETE", "https://api.test/v1/gone").Fails()
	deletions := func() (n int) {
		for _, hit := range l.World.Hits() {
			n += strings.Count(hit.Data, "/v1/gone")
		}
		return n
	}
	before := deletions()
	const remedy = "egressd allow 'DELETE https://api.test/v1/gone'"
	guard.Daemon.Await(remedy)
	l.Outside.Shell(remedy).OK()
	curl(withTrust(guard), "-X", "DELETE", "https://api.test/v1/gone").OK()
	if before != 0 || deletions() != 1 {
		t.Errorf("the server got %d requests before the remedy, and %d in all", before, deletions())
	}

	curl(guard.Cgroup, "https://api.test/docs").Fails()
	guard.Daemon.Await("set CURL_CA_BUNDLE")
}

func TestNoRemedyIsOfferedUnderManagedOnly(t *testing.T) {
	l := lab.New(t)
	l.Write("/etc/egressd/managed.toml", "managed_only = true\n")
	summary := l.Egressd("run", "--", "sh", "-c", "curl -s https://wanted.test; egressd why")
	for _, text := range []string{summary.Stdout, summary.Stderr, l.Egressd("tail", "--no-follow").OK().Stdout} {
		if strings.Contains(text, "egressd allow") || !strings.Contains(text, "only the administrator") {
			t.Errorf("in %q", text)
		}
	}
}

func TestAnApprovedHostIsNotInTheSummary(t *testing.T) {
	l := lab.New(t)
	l.World.Site("wanted.test")
	run := l.Outside.Start("egressd", "run", "--mode", "watch", "--fail-on-deny", "--", "curl", "-fsS", "https://wanted.test")
	l.Eventually("the question", func() bool { return strings.Contains(l.Egressd("ask", "--json").Stdout, "wanted.test") })
	l.Egressd("ask", "--approve", "wanted.test").OK()
	if result := run.Wait().OK().Says("hello from wanted.test"); strings.Contains(result.Stderr, "wanted.test") {
		t.Errorf("the summary is %q", result.Stderr)
	}
	l.Egressd("report").OK().Says("approve by root: wanted.test")
}

func TestTailsRemedyIsForTheListThatTheRunHad(t *testing.T) {
	m := newMemberLab(t)
	m.alice.types("egressd run -- getent hosts a.test").Fails()
	m.alice.types("echo >own.toml; egressd run --policy own.toml -- getent hosts b.test").Fails()
	remedy := "egressd trust --allow a.test " + m.alice.app
	m.alice.types("cd /; egressd tail --no-follow").OK().Says(remedy, "add --allow b.test")
	m.alice.types("cd /; " + remedy).OK()
	m.alice.types("egressd explain a.test").OK()
}

func TestRootsRemedyIsForTheFileThatAnEndedRunHad(t *testing.T) {
	m := newMemberLab(t)
	m.World.Site("a.test")
	file := m.Write("own.toml", "")
	fetch := []string{"run", "--policy", file, "--", "curl", "-fsS", "https://a.test"}
	m.Egressd(fetch...).Exits(6)
	m.alice.types("echo >own.toml; egressd run --policy own.toml -- getent hosts b.test").Fails()

	remedy := "egressd allow --policy " + file + " a.test"
	tail := m.Egressd("tail", "--no-follow").OK().Says(remedy, "add --allow b.test")
	wantSilentOn(t, tail, m.alice.app)
	m.Outside.Shell(remedy).OK()
	m.Egressd(fetch...).OK()
}

func TestExplainInsideARunAnswersForNoOtherPolicy(t *testing.T) {
	l := lab.New(t)
	inside := l.Egressd("run", "--allow", "a.test", "--", "egressd", "explain", "a.test")
	wantSilentOn(t, inside.Exits(2).Says("from inside a guard"), "deny (unlisted)")
}

func TestReloadCoversEveryGuard(t *testing.T) {
	l := lab.New(t)
	l.Write("/etc/egressd/policy.toml", "")
	guard := l.Attach("")
	for _, flags := range []string{"--name machine", "--name once --policy /dev/stdin"} {
		l.Outside.Start("sh", "-c", "echo | exec egressd run "+flags+" -- sh -c 'echo started; sleep 600'").Await("started")
	}
	l.Write("/etc/egressd/policy.toml", allow("a.test"))
	l.Write(guard.File, allow("b.test"))
	l.Egressd("reload").OK().Says("machine: + allow a.test", guard.Name+": + allow b.test")
	l.Egressd("reload", "--cgroup", "once").Exits(2).Says("read only once")
	l.Egressd("reload", "--cgroup", "ended").Exits(2).Says("no guard that is running is named ended")
}
