package metrics

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func busyGuard(cgroup string) State {
	hub := event.NewHub()
	hub.Publish(event.Event{Proto: policy.DNS, Host: "secret.example", Count: 3})
	hub.Publish(event.Event{Verdict: policy.Ask, Proto: policy.DNS})
	hub.Lose(2)
	return State{Cgroup: cgroup, Mode: policy.ModeWatch, Enforcing: true, Rules: 5, Grants: 6, Allowed: 7, Totals: hub.Totals()}
}

func scrape(t *testing.T, state State) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- Serve(listener, func() State { return state }) }()
	response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if kind := response.Header.Get("Content-Type"); err != nil || !strings.Contains(kind, "version=0.0.4") {
		t.Fatal(kind, err)
	}
	listener.Close()
	if err := <-served; err != nil {
		t.Errorf("after Close: %v", err)
	}
	return string(body)
}

func TestSamples(t *testing.T) {
	got := scrape(t, busyGuard("a"))
	for _, want := range []string{
		`enforcing{cgroup="a"} 1`, `paused{cgroup="a"} 0`, `mode{cgroup="a",mode="watch"} 1`, `mode{cgroup="a",mode="lock"} 0`,
		`rules{cgroup="a"} 5`, `grants{cgroup="a"} 6`, `allowed_connections_total{cgroup="a"} 7`, `refused_total{cgroup="a"} 4`,
		`events_total{cgroup="a",proto="dns",reason="unlisted",verdict="deny"} 3`, `lost_events_total{cgroup="a"} 2`,
	} {
		if !strings.Contains(got, "\negressd_"+want+"\n") {
			t.Errorf("no %s in\n%s", want, got)
		}
	}
	if strings.Contains(got, "secret") {
		t.Errorf("a host name is in\n%s", got)
	}
}

func TestPromtoolAccepts(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		t.Skip("promtool is not installed: run make test")
	}
	check := func(text string) ([]byte, error) {
		cmd := exec.Command("promtool", "check", "metrics")
		cmd.Stdin = strings.NewReader(text)
		return cmd.CombinedOutput()
	}
	for _, state := range []State{{}, busyGuard("a\\x2db\"} 1\nforged{\xff")} {
		if output, err := check(scrape(t, state)); err != nil {
			t.Errorf("%v: %s", err, output)
		}
	}
	if _, err := check("broken{ 1\n"); err == nil {
		t.Error("promtool accepts anything")
	}
}

func TestSeveralGuardsShareEachFamily(t *testing.T) {
	pod := busyGuard("b")
	pod.Guard, pod.Totals.Traffic.Sent = `team/"app"`, 9
	got := render([]State{busyGuard("a"), pod})
	const want = `# TYPE egressd_sent_bytes_total counter
egressd_sent_bytes_total{cgroup="a"} 0
egressd_sent_bytes_total{cgroup="b",guard="team/\"app\""} 9
`
	if !strings.Contains(got, want) || strings.Count(got, "# TYPE") != len(families) {
		t.Error(got)
	}
}
