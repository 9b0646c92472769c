package tests

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// reported is a line of `egressd report --json`.
type reported struct {
	Host, Program, Guard                       string
	Port, Connections, Sent, Received, Refused int
}

func linesOf[T any](t *testing.T, text string) (lines []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		must(t, json.Unmarshal([]byte(line), &value))
		lines = append(lines, value)
	}
	return lines
}

func reportOn(t *testing.T, l *lab.Lab, flags ...string) []reported {
	t.Helper()
	return linesOf[reported](t, l.Egressd(append([]string{"report", "--json"}, flags...)...).OK().Stdout)
}

// rowFor returns the row that has the host, port, program and guard of like, or an empty one.
func rowFor(rows []reported, like reported) reported {
	for _, row := range rows {
		if (reported{Host: row.Host, Port: row.Port, Program: row.Program, Guard: row.Guard}) == like {
			return row
		}
	}
	return reported{}
}

func TestReportCountsBytesEachWayAndOpenConnections(t *testing.T) {
	const upload, download, overhead = 3_000_000, 1_000_000, 50_000
	l := lab.New(t)
	listed, _ := echoPair(l)
	l.World.Site("web.test")
	guard := l.Attach(allow("web.test", "listed.test:7"), "--metrics", "127.0.0.1:9464")
	guard.Shell(`for url in https://web.test http://web.test; do
		head -c 3000000 /dev/zero | curl -fsS --data-binary @- $url/digest; curl -fsS -o /dev/null $url/bytes/1000000; done`).OK()
	curl(guard.Cgroup, "https://secret.test").Fails()
	resolve(t, guard.Cgroup, listed.Name)
	must(t, echo(connect(t, guard.Cgroup, "tcp", lab.At(listed.V4, echoPort)), "still open"))

	var rows []reported
	l.Eventually("the last connection's bytes", func() bool {
		rows = reportOn(t, l)
		return rowFor(rows, reported{Host: "web.test", Port: 80}).Received >= download
	})
	for _, port := range []int{443, 80} {
		row := rowFor(rows, reported{Host: "web.test", Port: port})
		if row.Connections != 2 || row.Sent < upload || row.Sent > upload+overhead || row.Received < download || row.Received > download+overhead {
			t.Errorf("port %d: %+v", port, rows)
		}
	}
	if open := rowFor(rows, reported{Host: "listed.test", Port: echoPort}); open.Connections != 1 || open.Sent != 10 || open.Received != 10 {
		t.Errorf("the open connection: %+v", rows)
	}
	byProgram := rowFor(reportOn(t, l, "--by", "program"), reported{Program: "curl"})
	if byProgram.Connections != 4 || byProgram.Refused != 1 || byProgram.Sent < 2*upload {
		t.Errorf("by program: %+v", byProgram)
	}
	l.Egressd("report").OK().Says("web.test:443", "3.0 MB", "secret.test")
	curl(l.Outside, "http://127.0.0.1:9464/metrics").OK().Says(`egressd_sent_bytes_total{cgroup="agent.slice"} 60`)
}

func TestTheRecordCoversEveryGuardAndEndedRuns(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	following := l.Outside.Start("egressd", "tail", "--json")
	following.Await("waiting")
	guard := l.Attach("")
	curl(guard.Cgroup, "https://slice.test").Fails()
	l.Egressd("run", "--name", "early", "--allow", "listed.test", "--", "curl", "-s", "https://listed.test", "https://early.test").Fails()
	between := time.Now().Format("2006-01-02 15:04:05.000")
	l.Egressd("run", "--name", "late", "--", "curl", "-s", "https://late.test").Fails()

	hosts := func(text string) (hosts []string) {
		for _, e := range linesOf[lab.Event](t, text) {
			hosts = append(hosts, e.Host)
		}
		return hosts
	}
	today := time.Now().Format(time.DateOnly)
	for want, flags := range map[string][]string{
		"slice.test early.test late.test": {"--until", today}, "early.test": {"--cgroup", "early"}, "slice.test": {"--cgroup", "agent.slice"},
		"late.test": {"--since", between}, "slice.test early.test": {"--since", "1h", "--until", between}, "": {"--until", "2001-01-01"},
	} {
		if got := hosts(l.Egressd(append([]string{"tail", "--json", "--no-follow"}, flags...)...).OK().Stdout); strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %s", flags, got, want)
		}
	}
	following.Await("late.test")
	following.Await("early.test")
	if got := slices.Sorted(slices.Values(hosts(following.Stdout()))); strings.Join(got, " ") != "early.test late.test slice.test" {
		t.Errorf("followed %q", got)
	}
	if early := rowFor(reportOn(t, l, "--by", "guard"), reported{Guard: "early"}); early.Connections != 1 || early.Refused != 1 {
		t.Errorf("the ended run: %+v", early)
	}
	l.Egressd("suggest").OK().Says(`"slice.test"`, `"early.test"`, `"late.test"`)
	if text := l.Egressd("suggest", "--cgroup", "early").OK().Says(`"listed.test"`, `"early.test"`).Stdout; strings.Contains(text, "late.test") {
		t.Errorf("another run's host is in\n%s", text)
	}
	guard.Control("detach").OK()
	following.Wait().OK()
	l.Egressd("report", "--cgroup", "never").Exits(2).Says("never")
	l.Egressd("report", "--since", "last week").Exits(2).Says("--since")
}

func TestARunsHistoryIsItsUsersAlone(t *testing.T) {
	const alice, bob = 4242, 4243
	l := lab.New(t)
	l.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\nalice:x:4242:4242::/:/bin/sh\nbob:x:4243:4243::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
	l.Write("/etc/group", "root:x:0:\negressd:x:4000:alice,bob\nnogroup:x:65534:\n")
	l.Outside.With("SUDO_UID=4242", "SUDO_GID=4242", "SUDO_USER=alice").Run("egressd", "run", "--name", "hers", "--", "curl", "https://secret.test").Fails()
	as := func(uid int, script string) lab.Result {
		return l.Outside.Run("setpriv", "--reuid", strconv.Itoa(uid), "--regid", strconv.Itoa(uid), "--groups", "4000", "sh", "-c", script)
	}
	const everything = "egressd report; egressd tail --no-follow; egressd report --cgroup hers; grep -r secret /var/log/egressd; true"
	as(alice, everything).Says("secret.test", "events.jsonl")
	if seen := as(bob, everything); strings.Contains(seen.Stdout+seen.Stderr, "secret.test") {
		t.Errorf("another user saw %q", seen.Stdout)
	}
}

func TestChangesAreKeptWithWhoMadeThem(t *testing.T) {
	l := lab.New(t)
	l.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\nalice:x:4242:4242::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
	l.Attach("")
	alice := l.Outside.With("SUDO_UID=4242", "SUDO_GID=4242", "SUDO_USER=alice")
	alice.Shell("egressd pause 5m && egressd resume && egressd allow new.test").OK()
	l.Egressd("report").OK().Says("pause by alice", "resume by alice", "edit by alice: + allow new.test")
	l.Egressd("tail", "--all", "--json", "--no-follow").OK().Says(`"change":"pause"`, `"by":"alice"`)
	if plain := l.Egressd("tail", "--json", "--no-follow").OK().Stdout; plain != "" {
		t.Errorf("changes are among the refusals: %s", plain)
	}
}

func TestEachProgramsLookupIsOneAttempt(t *testing.T) {
	l := lab.New(t)
	l.World.Site("wanted.test")
	summary := l.Egressd("run", "--", "sh", "-c", `curl -s https://wanted.test; git ls-remote https://wanted.test/r
		node -e 'fetch("https://wanted.test").catch(() => {})'; ssh -o BatchMode=yes remote.test true`).Says("refused 4 attempts").Stderr
	for _, want := range []string{`1x .* curl `, `1x .* git-remote`, `1x .* (node|MainThread) `, `1x .* ssh .*allow remote.test:22\n`} {
		if !regexp.MustCompile(want).MatchString(summary) {
			t.Errorf("no %s in\n%s", want, summary)
		}
	}
	wantUnasked(t, l, "wanted")
	curl(l.Outside, "https://wanted.test").OK()
}

func TestQuietRefusalsAreOnlyInTheHistory(t *testing.T) {
	l := lab.New(t)
	l.World.Site("telemetry.test")
	file := l.Write("quiet.toml", list("quiet", "telemetry.test"))
	run := l.Egressd("run", "--policy", file, "--fail-on-deny", "--", "sh", "-c", "curl -s https://telemetry.test || egressd why").OK()
	if strings.Contains(run.Stdout+run.Stderr, "telemetry") || !strings.Contains(run.Stdout, "nothing") {
		t.Errorf("%q and %q", run.Stdout, run.Stderr)
	}
	wantUnasked(t, l, "telemetry")
	l.Egressd("tail", "--json", "--no-follow").OK().Says("telemetry.test", `"quiet":true`)
	l.Egressd("run", "--policy", file, "--fail-on-deny", "--", "sh", "-c", "curl -s https://other.test; true").Exits(1)
	curl(l.Outside, "https://telemetry.test").OK()
}

// serveJournal plays journald's socket, and returns what has come to it so far.
func serveJournal(t *testing.T) func() string {
	t.Helper()
	must(t, os.MkdirAll("/run/systemd/journal", 0o755))
	socket, err := net.ListenPacket("unixgram", "/run/systemd/journal/socket")
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	var mu sync.Mutex
	var entries strings.Builder
	go func() {
		buffer := make([]byte, 64<<10)
		for n, _, err := socket.ReadFrom(buffer); err == nil; n, _, err = socket.ReadFrom(buffer) {
			mu.Lock()
			entries.WriteString(strings.ReplaceAll(string(buffer[:n]), "\n", " ") + "\n")
			mu.Unlock()
		}
	}()
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return entries.String()
	}
}

func TestEveryGuardsDenialsAreWarningsInTheJournal(t *testing.T) {
	l := lab.New(t)
	journal := serveJournal(t)
	l.Egressd("run", "--", "curl", "https://run.test").Fails()
	curl(l.Attach("").Cgroup, "https://slice.test").Fails()
	for _, host := range []string{"run.test", "slice.test"} {
		l.Eventually("the warning of "+host, func() bool { return regexp.MustCompile(`PRIORITY=4 .*` + host).MatchString(journal()) })
	}

	// A service's output is the journal's stream, which takes a priority from the start of a line.
	service := l.Cgroup("service.slice")
	l.Outside.Start("sh", "-c", `exec >log 2>&1; JOURNAL_STREAM=$(stat -c %d:%i log) exec egressd attach --cgroup service.slice --log-format json`)
	log := func() string { return l.Outside.Run("cat", "log").Stdout }
	l.Eventually("the service", func() bool { return strings.Contains(log(), "guarding") })
	curl(service, "https://service.test").Fails()
	l.Eventually("the service's warning", func() bool { return regexp.MustCompile(`(?m)^<4>\{.*service.test`).MatchString(log()) })
	if strings.Contains(journal(), "service.test") {
		t.Errorf("the service logged twice: %s", journal())
	}
}

// paddedLookups makes enough long, distinct lookups to fill a guard's file of events.
const paddedLookups = `import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.connect(("127.0.0.1", 53))
s.settimeout(10)
for i in range(16000):
    s.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\10%08d" % i + (b"\77" + b"\1" * 63) * 3 + b"\4test\0\0\1\0\1")
    s.recv(512)`

func TestAFloodDisplacesOnlyItsOwnEvents(t *testing.T) {
	const quota = 8 << 20
	l := lab.New(t)
	l.World.Site("listed.test")
	l.Egressd("run", "--name", "quiet", "--", "curl", "https://neighbour.test").Fails()
	l.Egressd("run", "--name", "loud", "--allow", "listed.test", "--", "sh", "-c",
		`curl -s https://listed.test https://before.test; python3 -c "$0"`, paddedLookups).OK()

	report := l.Egressd("report", "--json").OK().Says("lost")
	rows := linesOf[reported](t, report.Stdout)
	if rowFor(rows, reported{Host: "neighbour.test", Port: 53}).Refused != 1 || rowFor(rows, reported{Host: "before.test", Port: 53}).Refused != 1 ||
		rowFor(rows, reported{Host: "listed.test", Port: 443}).Connections != 1 {
		t.Error("the flood displaced other events")
	}
	files, _ := filepath.Glob("/var/log/egressd/@runs/0/*/events.jsonl")
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || info.Size() > quota || len(files) != 2 {
			t.Errorf("%s: %v, %v", file, info, err)
		}
	}
}
