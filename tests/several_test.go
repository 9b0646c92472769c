package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func decodeLine(t *testing.T, line string, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(line), into); err != nil {
		t.Fatalf("%q: %v", line, err)
	}
}

type guardStatus struct {
	Cgroup, Guard, Version string
	PolicyHash             string `json:"policy_hash"`
	Stale                  bool
}

func statusesIn(t *testing.T, result lab.Result) (statuses []guardStatus) {
	t.Helper()
	for line := range strings.Lines(result.OK().Stdout) {
		var status guardStatus
		decodeLine(t, line, &status)
		statuses = append(statuses, status)
	}
	return statuses
}

func TestStatusCoversEveryGuardByName(t *testing.T) {
	m := newMemberLab(t)
	m.Attach("")
	for _, flags := range []string{"", "", "--name docs"} {
		m.alice.keepsRunning(flags, "secret.test")
	}
	m.bob.keepsRunning("--name docs", "secret.test")
	wantNames := func(result lab.Result, want ...string) {
		t.Helper()
		var names []string
		for _, status := range statusesIn(t, result) {
			names = append(names, status.Guard)
		}
		if slices.Sort(names); !slices.Equal(names, want) {
			t.Errorf("status shows %q, want %q", names, want)
		}
	}
	wantNames(m.alice.types("egressd status --json"), "agent.slice", "app", "app-2", "docs")
	wantNames(m.bob.types("egressd status --json"), "agent.slice", "docs")
	wantNames(m.Egressd("status", "--json"), "agent.slice", "app", "app-2", "docs", "docs")
	wantNames(m.alice.types("egressd status --json --cgroup docs"), "docs")

	m.alice.types("egressd pause 1m").Exits(2).Says("several guards", "app, app-2, docs")
	m.Egressd("run", "--cgroup", "app", "--", "true").Exits(125).Says("another user's")
	for _, name := range []string{"docs", "'agent.slice -- x'", "other.slice", "a/b", "''"} {
		m.alice.types("egressd run --name " + name + " -- true").Exits(125).Says("name")
	}
}

func TestAskStartsBeforeAnyGuardAndOutlivesThem(t *testing.T) {
	m := newMemberLab(t)
	command := m.alice.shell.Command(m.alice.command("exec egressd ask")...)
	command.Stdin = strings.NewReader("o\nd\na\n")
	asking := m.Start(command)
	asking.Await("waiting")
	bobs := m.bob.start("egressd run --mode watch -- curl -fsS https://secret.test")
	m.Eventually("bob's question", func() bool { return strings.Contains(m.bob.types("egressd ask --json").Stdout, "secret.test") })

	m.alice.types("egressd run --name first --mode watch -- curl -fsS https://project.test").OK()
	m.alice.types("egressd run --name second --mode watch -- curl -fsS https://project.test").Exits(6)
	m.alice.types("egressd run --name third --mode watch -- curl -fsS https://project.test").OK()
	asking.Await("trusted copy")
	m.alice.types("grep project.test egressd.toml; egressd run -- curl -fsS https://project.test").OK()
	if shown := asking.Stdout(); !strings.Contains(shown, "guard:   second") || strings.Contains(shown, "secret.test") {
		t.Errorf("alice was shown:\n%s", shown)
	}

	wantUnasked(t, m.Lab, "secret")
	m.bob.types("egressd ask --approve secret.test").OK()
	bobs.Wait().OK()
}

func TestARunFailsOnARefusalAndReportsIt(t *testing.T) {
	m := newMemberLab(t)
	m.Attach(`allow = ["listed.test"]`) // as on a runner that has the service
	for _, form := range []string{"", "--cgroup agent.slice"} {
		job := "egressd run " + form + " --fail-on-deny --report egress.jsonl -- sh -c "
		m.alice.types(job + "'curl -fsS https://listed.test'").OK()
		m.alice.types(job + "'curl -s https://secret.test; exit 7'").Exits(7)
		m.alice.types(job + `'curl -s https://listed.test https://secret.test; rm egress.jsonl; echo forged >egress.jsonl'`).Exits(1)

		type row struct{ Connections, Refused int }
		rows := map[string]row{}
		for line := range strings.Lines(m.alice.types("test -O egress.jsonl; cat egress.jsonl").OK().Stdout) {
			var r struct {
				Host string
				row
			}
			decodeLine(t, line, &r)
			rows[r.Host] = r.row
		}
		if len(rows) != 2 || rows["listed.test"] != (row{Connections: 1}) || rows["secret.test"].Refused == 0 {
			t.Errorf("run %s reported %+v", form, rows)
		}
	}
	wantUnasked(t, m.Lab, "secret")
	m.alice.types(`echo 'quiet = ["secret.test"]' >quiet.toml; egressd run --policy quiet.toml --fail-on-deny -- sh -c '! curl -s https://secret.test'`).OK()
	m.alice.types("curl -fsS https://secret.test").OK()
}

func TestStatusSaysThatAHandEditIsNotLoaded(t *testing.T) {
	m := newMemberLab(t)
	slice := m.Attach(`allow = ["listed.test"]`)
	m.alice.types(projectList + "egressd trust; cp egressd.toml own.toml").OK()
	m.alice.keepsRunning("--name project", "secret.test")
	m.alice.keepsRunning("--name own --policy own.toml", "secret.test")
	status := func(guard string) guardStatus {
		return statusesIn(t, m.alice.types("egressd status --json --cgroup "+guard))[0]
	}
	before := status(slice.Name)
	if version := m.Egressd("version").Stdout; before.Version == "" || !strings.Contains(version, " "+before.Version+" ") {
		t.Errorf("status has the version %q, and the command says %q", before.Version, version)
	}
	for guard, file := range map[string]string{slice.Name: slice.File, "project": m.alice.app + "/egressd.toml", "own": m.alice.app + "/own.toml"} {
		loaded := status(guard)
		m.Outside.Shell("echo 'strict = false' >>" + file).OK()
		if edited := status(guard); loaded.Stale || !edited.Stale || edited.PolicyHash != loaded.PolicyHash {
			t.Errorf("%s went from %+v to %+v", guard, loaded, edited)
		}
		m.alice.types("egressd status --cgroup "+guard).OK().Says("NOT loaded", file)
	}
	slice.Control("reload").OK()
	if after := status(slice.Name); after.Stale || after.PolicyHash == before.PolicyHash {
		t.Errorf("a reload went from %+v to %+v", before, after)
	}
}

func TestStatusShortensALongListOnlyForPeople(t *testing.T) {
	l := lab.New(t)
	var rules []any
	for n := range 60 {
		rules = append(rules, fmt.Sprintf("host%d.test", n))
	}
	guard := l.Attach(allow(rules...))
	guard.Control("allow", "--for", "1h", "passing.test").OK()
	wantSilentOn(t, guard.Control("status").OK().Says("host49.test", "and 10 more", "passing.test"), "host50.test")
	guard.Control("status", "--json").OK().Says("host59.test", "passing.test")
}

func TestAMemberAnswersAlwaysAtATerminal(t *testing.T) {
	m := newMemberLab(t)
	tmux := func(args string) string { return m.alice.types("tmux -f /dev/null -S ~/tmux " + args).OK().Stdout }
	tmux("new-session -d -x 200 -y 100 'egressd ask'")
	// A lasting answer goes through sudo, which must hand the terminal back for the next question.
	for _, host := range []string{"project.test", "secret.test"} {
		run := m.alice.start("egressd run --mode watch -- curl -fsS https://" + host)
		m.Eventually("the prompt for "+host, func() bool {
			_, rest, _ := strings.Cut(tmux("capture-pane -p"), "curl -fsS https://"+host)
			return strings.Contains(rest, "allow it?")
		})
		tmux("send-keys a Enter")
		run.Wait().OK()
		m.Eventually("the rule for "+host, func() bool { return m.alice.types("egressd explain "+host).Status == 0 })
	}
}
