package tests

import (
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// heldRequest starts a request in watch mode, and returns once it has become a question.
func heldRequest(l *lab.Lab, guard *lab.Guard, host string) *lab.Process {
	client := guard.Start("curl", "-fsS", "https://"+host+"/")
	l.Eventually("the question", func() bool { return strings.Contains(guard.Control("ask", "--json").Stdout, host) })
	return client
}

func TestAnApprovalLetsTheHeldRequestThrough(t *testing.T) {
	l := lab.New(t)
	l.World.Site("wanted.test")
	guard := l.Attach(`mode = "watch"`)
	events := guard.Tail()
	clients := []*lab.Process{heldRequest(l, guard, "wanted.test"), heldRequest(l, guard, "wanted.test")}
	events.Await(lab.Event{Verdict: "ask", Host: "wanted.test"})
	// A client that first asks after the answer would be a new question.
	l.Eventually("both clients' lookups", func() bool { return strings.Contains(guard.Control("ask", "--json").Stdout, `"count":2`) })
	questions := guard.Control("ask", "--json").Says("curl -fsS https://wanted.test/").Stdout
	if strings.Count(questions, "\n") != 1 {
		t.Errorf("want one question for the repeats, got\n%s", questions)
	}
	wantUnasked(t, l, "wanted")

	guard.Control("ask", "--approve", "wanted.test").OK()
	for _, client := range clients {
		client.Wait().OK().Says("hello from wanted.test")
	}
}

func TestARefusalFailsTheHeldRequest(t *testing.T) {
	l := lab.New(t)
	l.World.Site("secret.test")
	guard := l.Attach(`mode = "watch"`)
	client := heldRequest(l, guard, "secret.test")
	guard.Run("egressd", "ask", "--approve", "secret.test").Exits(2) // Not even as root.
	guard.Control("ask", "--refuse", "secret.test").OK()
	client.Wait().Fails()
	wantUnasked(t, l, "secret")
	curl(l.Outside, "https://secret.test").OK()
}

func TestWatchRefusesAnAddressUntilItIsApproved(t *testing.T) {
	l := lab.New(t)
	_, site := echoPair(l)
	guard := l.Attach(`mode = "watch"`)
	wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
	l.Eventually("the question", func() bool { return strings.Contains(guard.Control("ask", "--json").Stdout, site.V4.String()) })
	guard.Control("ask", "--approve", site.V4.String()).OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(site.V4, echoPort))
}

func TestWhatIsQuietIsRefusedWithNoQuestion(t *testing.T) {
	l := lab.New(t)
	_, site := echoPair(l)
	l.World.Site("telemetry.test", "wanted.test")
	guard := l.Attach("mode = 'watch'\nquiet = ['telemetry.test', '" + site.V4.String() + "']")
	events := guard.Tail()
	curl(guard.Cgroup, "https://telemetry.test").Exits(6)
	wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
	events.Await(lab.Event{Proto: "tcp"})
	heldRequest(l, guard, "wanted.test")
	if questions := guard.Control("ask", "--json").OK().Stdout; strings.Count(questions, "\n") != 1 {
		t.Errorf("want a question about wanted.test alone, got\n%s", questions)
	}
	wantUnasked(t, l, "telemetry")
	curl(l.Outside, "https://telemetry.test").OK()
}

func TestAskInATerminal(t *testing.T) {
	l := lab.New(t)
	l.World.Site("once.test", "always.test", "denied.test", "slow.test")
	guard := l.Attach(`mode = "watch"`)
	tmux := func(args ...string) string {
		return l.Outside.Run(append([]string{"tmux", "-f", "/dev/null", "-S", lab.Dir + "/tmux"}, args...)...).OK().Stdout
	}
	tmux("new-session", "-d", "-x", "120", "-y", "100", "egressd ask")
	answer := func(host, key string, after time.Duration) lab.Result {
		client := guard.Start("curl", "-fsS", "https://"+host+"/")
		l.Eventually("the prompt for "+host, func() bool {
			_, rest, _ := strings.Cut(tmux("capture-pane", "-p"), "curl -fsS https://"+host+"/")
			return strings.Contains(rest, "allow it?")
		})
		time.Sleep(after)
		tmux("send-keys", key, "Enter")
		return client.Wait()
	}

	answer("once.test", "o", 0).OK()
	answer("always.test", "a", 0).OK()
	answer("slow.test", "o", 12*time.Second).OK() // Longer than glibc waits for a datagram.
	answer("denied.test", "d", 0).Fails()
	wantUnasked(t, l, "denied")
	l.Eventually("the lasting answer", func() bool { return strings.Contains(policyText(t, guard), "always.test") })
	if text := policyText(t, guard); strings.Contains(text, "once.test") || strings.Contains(text, "denied.test") {
		t.Errorf("a passing answer was written:\n%s", text)
	}
}
