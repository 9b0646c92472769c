package tests

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func TestEventsNameTheProcess(t *testing.T) {
	c := newCDN(t)
	readers := []*lab.Events{c.events, c.guard.Tail()}
	toCDN := "::" + c.V4.String() + ":"
	for proto, args := range map[string][]string{
		"tcp":  {"https://" + nthAddress(1).String()},
		"dns":  {"https://secret.test"},
		"tls":  {"--connect-to", toCDN, "https://tenant.test"},
		"http": {"--connect-to", toCDN, "http://tenant.test"},
	} {
		client := c.guard.As(lab.Nobody).Start(append([]string{"curl", "-fsS"}, args...)...)
		client.Wait().Fails()
		for _, reader := range readers {
			event := reader.Await(lab.Event{Proto: proto})
			want := lab.Event{Cgroup: "agent.slice", Verdict: "deny", PID: client.PID, Comm: "curl", UID: lab.Nobody, Count: 1}
			if _, err := time.Parse(time.RFC3339, event.Time); err != nil || !event.Matches(want) {
				t.Errorf("got %+v, want the fields of %+v", event, want)
			}
		}
	}
}

func TestTailAllAddsAllowedConnections(t *testing.T) {
	c := newCDN(t)
	all := c.guard.Tail("--all")
	curl(c.guard.Cgroup, "-4", "https://listed.test").OK()
	all.Await(lab.Event{Verdict: "allow", Host: "listed.test", Addr: c.V4.String(), Port: 443, Rule: "listed.test", Comm: "curl"})
	c.events.None(lab.Event{Verdict: "allow"})
}

func TestCountsAddUpToWhatWasRefused(t *testing.T) {
	const attempts = 2000
	l := lab.New(t)
	guard := l.Attach("")
	events := guard.Tail()
	conn := connect(t, guard.Cgroup, "udp", lab.At(nthAddress(1), echoPort))
	for range attempts {
		wantErrno(t, whole(conn, []byte("x")), syscall.EPERM)
	}
	var lines []lab.Event
	var total int
	l.Eventually("the folded repeats", func() bool {
		lines, total = events.All(), 0
		for _, event := range lines {
			total += event.Count + event.Lost
		}
		return total >= attempts
	})
	if total != attempts || len(lines) > attempts/10 {
		t.Errorf("%d refusals were shown as %d, in %d lines", attempts, total, len(lines))
	}
}

func TestPlainTailShowsTheRemedyAndEscapesTheAgentsText(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	curl(guard.Cgroup, "https://wanted.test").Fails()
	curl(guard.Cgroup, "http://"+lab.LinkLocal4.String()).Fails()
	ask(t, guard.Cgroup, question(`\027[2Jname.test`, dns.TypeA))
	guard.Run("python3", "-c", `import socket
open("/proc/self/comm", "w").write("\x1b[2J\nforged")
socket.create_connection(("203.0.113.77", 443))`).Fails()

	var shown string
	l.Eventually("the history", func() bool {
		shown = guard.Control("tail", "--since", "1h", "--no-follow").OK().Stdout
		return strings.Contains(shown, "203.0.113.77") && strings.Contains(shown, "name.test")
	})
	guard.Daemon.Await("203.0.113.77")
	for _, output := range []string{shown, guard.Daemon.Stdout()} {
		if !strings.Contains(output, "egressd allow wanted.test") || strings.Contains(output, "allow 169.254") {
			t.Errorf("want a remedy for the name and none for the floor in\n%s", output)
		}
		if strings.Contains(output, "\x1b") || strings.Contains(output, "\nforged") {
			t.Errorf("the agent's text was not escaped in %q", output)
		}
	}
}

func TestMetricsCountRefusalsAndNameNoHost(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("", "--metrics", "127.0.0.1:9464")
	events := guard.Tail()
	curl(guard.Cgroup, "https://secret.test").Fails()
	events.Await(lab.Event{Host: "secret.test"})
	if page := curl(l.Outside, "http://127.0.0.1:9464/metrics").OK().Says(`reason="unlisted"`); strings.Contains(page.Stdout, "secret") {
		t.Errorf("a host is in\n%s", page.Stdout)
	}
	curl(guard.Cgroup, "http://127.0.0.1:9464/metrics").Fails()
}

func TestHistoryOutlastsTheDaemon(t *testing.T) {
	l := lab.New(t)
	var guard *lab.Guard
	shown := func() string { return guard.Control("tail", "--json", "--since", "1h", "--no-follow").OK().Stdout }
	hosts := []string{"first.test", "second.test"}
	for _, host := range hosts {
		guard = l.Attach("")
		ask(t, guard.Cgroup, question(host, dns.TypeA))
		l.Eventually("the record", func() bool { return strings.Contains(shown(), host) })
		guard.Daemon.Stop(syscall.SIGKILL)
	}
	guard = l.Attach("")
	events := guard.Tail("--since", "1h")
	ask(t, guard.Cgroup, question("third.test", dns.TypeA))
	var got []string
	for _, event := range events.All() {
		got = append(got, event.Host)
	}
	if want := slices.Concat(hosts, []string{"third.test"}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
