package tests

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestUpgradeKeepsRelayedStreamsAndHoldsThemToThePolicy(t *testing.T) {
	l := lab.New(t)
	l.World.Site("kept.test", "gone.test", "unlisted.test")
	guard := l.Attach(allow("kept.test", "gone.test"))
	transport := &http.Transport{DialContext: guard.Dialer().DialContext}
	defer transport.CloseIdleConnections()
	get := func(url, host string) *http.Response {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		must(t, err)
		request.Host = host
		response, err := transport.RoundTrip(request)
		must(t, err)
		return response
	}
	kept, gone := get("http://kept.test/stream", "kept.test"), get("http://gone.test/stream", "gone.test")
	defer kept.Body.Close()
	defer gone.Body.Close()
	status := func(host string) int { // on one connection that is kept open
		response := get("http://kept.test/", host)
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode
	}
	status("kept.test")

	l.Egressd("upgrade").OK().Says("new daemon")
	l.Egressd("upgrade").OK()
	events := guard.Tail()
	if listed, unlisted := status("kept.test"), status("unlisted.test"); listed != http.StatusOK || unlisted != http.StatusForbidden || l.World.Saw("unlisted.test") {
		t.Errorf("a listed host gives %d, and an unlisted one %d", listed, unlisted)
	}
	events.Await(lab.Event{Verdict: "deny", Proto: "http", Host: "unlisted.test"})
	curl(l.Outside, "http://unlisted.test/").OK()

	guard.Reload(allow("kept.test")).OK()
	_, err := io.Copy(io.Discard, gone.Body)
	wantEnded(t, err)
	const moreThanWasBuffered = 2000
	_, err = io.CopyN(io.Discard, kept.Body, moreThanWasBuffered)
	must(t, err)
	guard.Daemon.Stop(syscall.SIGTERM).OK()
	guard.Control("status").Exits(1).Says("daemon is not running")
}

func TestUpgradeRunsTheReplacedBinaryInTheSameProcess(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	dir, err := os.MkdirTemp("", "egressd-upgrade-")
	must(t, err)
	defer os.RemoveAll(dir)
	installed := dir + "/egressd"
	l.Outside.Run("cp", lab.Binary(), installed).OK()
	policy := l.Write("policy.toml", allow("listed.test"))
	daemon := l.Outside.Start(installed, "attach", "--cgroup", "agent.slice", "--policy", policy)
	daemon.Await("guarding")
	running := func() string {
		path, err := os.Readlink("/proc/" + strconv.Itoa(daemon.PID) + "/exe")
		must(t, err)
		return path
	}
	l.Outside.Run("cp", "--remove-destination", lab.Binary(), installed).OK()

	l.Write("policy.toml", "allow = [")
	l.Egressd("upgrade").Exits(2).Says("policy.toml:1", "stays as it is")
	if !strings.HasSuffix(running(), "(deleted)") {
		t.Fatal("the daemon started again, with a policy that does not load")
	}
	l.Write("policy.toml", allow("listed.test"))
	l.Egressd("upgrade").OK()
	if running() != installed {
		t.Errorf("the daemon runs %s", running())
	}
	curl(l.Cgroup("agent.slice"), "https://listed.test/").OK()
}
