package tests

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func policyText(t *testing.T, guard *lab.Guard) string {
	t.Helper()
	text, err := os.ReadFile(guard.File)
	must(t, err)
	return string(text)
}

func TestEditsAreInForceWhenTheCommandReturns(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	guard := l.Attach("# Why this list is as it is.\n" + allow("first.test"))
	curl(guard.Cgroup, "https://listed.test").Fails()

	guard.Control("allow", "listed.test").OK()
	stream := startStream(guard.Cgroup, "https://listed.test")
	guard.Control("deny", "listed.test").OK()
	stream.Wait().Fails()
	wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)

	guard.Control("exempt", lab.Private4.String()).OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(lab.Private4, echoPort))
	guard.Control("forget", lab.Private4.String()).OK()
	wantRefused(t, l, guard.Cgroup, "tcp", lab.Private4, echoPort)

	before := policyText(t, guard)
	guard.Control("allow", lab.LinkLocal4.String()).Exits(2)
	guard.Control("allow", "*.com").Exits(2)
	if text := policyText(t, guard); text != before || !strings.HasPrefix(text, "# Why this list") || !strings.Contains(text, "first.test") {
		t.Errorf("the file is now\n%s", text)
	}
}

func TestEditsAtOnceAreAllKept(t *testing.T) {
	const editors = 8
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	guard := l.Attach("")
	var running []*lab.Process
	for n := range uint32(editors) {
		running = append(running, l.Outside.Start("egressd", "allow", nthAddress(n).String()))
	}
	for _, editor := range running {
		editor.Wait().OK()
	}
	for n := range uint32(editors) {
		wantReached(t, guard.Cgroup, "tcp", lab.At(nthAddress(n), echoPort))
		if !strings.Contains(policyText(t, guard), fmt.Sprintf("%q", nthAddress(n))) {
			t.Errorf("the file lacks %v", nthAddress(n))
		}
	}
}

func TestATemporaryRuleLapsesAndIsNeverWritten(t *testing.T) {
	l := lab.New(t)
	l.World.Site("kept.test", "brief.test")
	guard := l.Attach(allow("kept.test"))
	before := policyText(t, guard)
	kept := startStream(guard.Cgroup, "https://kept.test")
	guard.Control("allow", "brief.test", "--for", "6s").OK()
	streams := []*lab.Process{startStream(guard.Cgroup, "https://brief.test"), startStream(guard.Cgroup, "http://brief.test")}
	for _, stream := range streams {
		stream.Wait().Fails()
	}
	wantFlowing(t, l, kept)
	wantNXDOMAIN(t, ask(t, guard.Cgroup, question("brief.test", dns.TypeA)))
	if text := policyText(t, guard); text != before {
		t.Errorf("the file is now\n%s", text)
	}
}

func TestAnEditAppliesToEveryGuardOfTheFile(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	l.Write("/etc/egressd/policy.toml", "")
	for _, name := range []string{"first.slice", "second.slice"} {
		l.Outside.Start("egressd", "attach", "--cgroup", name).Await("guarding")
	}
	apart := l.Attach("")
	l.Egressd("allow", "--cgroup", "first.slice", site.V4.String()).OK().Says("first.slice", "second.slice")
	wantReached(t, l.Cgroup("second.slice"), "tcp", lab.At(site.V4, echoPort))
	wantRefused(t, l, apart.Cgroup, "tcp", site.V4, echoPort)
}

func TestAKilledEditLeavesAWholeFile(t *testing.T) {
	const rounds = 30
	l := lab.New(t)
	var rules []any
	for n := range 3000 {
		rules = append(rules, fmt.Sprintf("*.host%d.test", n))
	}
	guard := l.Attach(allow(rules...))
	started := time.Now()
	guard.Control("allow", "whole.test").OK()
	span := time.Since(started) // Only spreads the kills over an edit's life.

	for round := range rounds {
		before, rule := policyText(t, guard), fmt.Sprintf("round%d.test", round)
		editor := l.Outside.Start("egressd", "allow", rule)
		time.Sleep(span * time.Duration(round) / rounds)
		editor.Stop(syscall.SIGKILL)
		if after := policyText(t, guard); after != before && strings.Replace(after, fmt.Sprintf(", %q", rule), "", 1) != before {
			t.Fatalf("round %d left %d bytes where there were %d, ending %q", round, len(after), len(before), after[max(0, len(after)-80):])
		}
	}
	guard.Control("allow", "last.test").OK() // No lock was left behind.
}
