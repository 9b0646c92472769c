//go:build kubernetes

package kubernetes

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// keepLookingUp starts a loop of lookups, each with one try. The result ends it and checks that none failed.
func (p pod) keepLookingUp(name string) (noneFailed func()) {
	p.must(`(export RES_OPTIONS='attempts:1 timeout:30'; until [ -e /tmp/stop ]; do
		if getent ahostsv4 ` + name + ` >/dev/null; then echo ok; else date; fi; sleep 0.01; done; touch /tmp/stopped) >/tmp/lookups 2>&1 &`)
	return func() {
		p.ns.t.Helper()
		results := p.must("touch /tmp/stop; until [ -e /tmp/stopped ]; do sleep 0.1; done; rm /tmp/stop /tmp/stopped; cat /tmp/lookups")
		if failures := strings.TrimSpace(strings.ReplaceAll(results+"\n", "ok\n", "")); failures != "" || results == "" {
			p.ns.t.Errorf("%d lookups on %s worked, and these failed:\n%s", strings.Count(results, "ok"), p.node, failures)
		}
	}
}

func TestNoLookupFailsInARollingUpgrade(t *testing.T) {
	ns, trap := guarded(t), newTrap(t)
	ns.apply(policy("list", "allow: [good.example]"))
	pods := []pod{ns.create(pod{name: "one", node: "node1"}), ns.create(pod{name: "two", node: "node2"})}
	var checks []func()
	for _, p := range pods {
		p.ready().must("(while :; do " + trap.attempt() + "; sleep 0.1; done) >/dev/null 2>&1 &")
		checks = append(checks, p.keepLookingUp("good.example."), p.upload("https", "good.example"), p.upload("http", "good.example"))
	}
	before := daemons(t)
	if _, err := run("", "helm", "upgrade", "egressd", chart, "--namespace=egressd", "--reuse-values", "--set=node.resources.requests.memory=129Mi"); err != nil {
		t.Fatal(err)
	}
	during := ns.create(pod{name: "during", first: trap.attempt(), spec: "restartPolicy: Never,"})
	for _, old := range before {
		kubectl(t, "--namespace=egressd", "wait", "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout="+patience.String(), "pod/"+old)
	}
	for _, check := range checks {
		check()
	}
	during.ready()

	// The old daemons end with their last connection, which the new policy cuts.
	ns.apply(policy("list", "allow: [api.example]"))
	awaitDaemons(t)
	for _, p := range append(pods, during) {
		eventually(t, "a change by the new daemon", func() bool { return p.reaches("https://api.example") })
	}
	trap.mustBeEmpty(t)
}

// stopAPIServer kills it, and the bed keeps it down until the result is called.
func stopAPIServer(t *testing.T) (restart func()) {
	hold := filepath.Join(bed, "api.pid.hold")
	text, err := os.ReadFile(filepath.Join(bed, "api.pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 || os.WriteFile(hold, nil, 0o600) != nil || syscall.Kill(pid, syscall.SIGKILL) != nil {
		t.Fatalf("cannot stop the API server, process %q: %v", text, err)
	}
	restart = func() {
		os.Remove(hold)
		eventually(t, "the API server", func() bool { _, err := run("", "kubectl", "get", "--raw=/readyz"); return err == nil })
	}
	t.Cleanup(restart)
	return restart
}

func TestPodsAndDaemonsDoWithoutTheAPIServer(t *testing.T) {
	ns := guarded(t)
	ns.apply(policy("list", "podSelector: {matchLabels: {state: claimed}}, allow: [good.example]"))
	p := ns.start(pod{labels: "state: warm"})
	ns.kubectl("label", "--overwrite", "pod/agent", "state=claimed")
	eventually(t, "the list", func() bool { return p.reaches("https://good.example") })
	noneFailed := p.keepLookingUp("good.example.")

	restart := stopAPIServer(t)
	p.must(ns.fetch("https://good.example", "away"))
	p.isRefused("evil.example")
	noneFailed()

	// The new daemon must know the pod's present labels, which the runtime does not.
	signalDaemon(t, p.node, "KILL")
	eventually(t, "lookups through a new daemon", func() bool { return p.reaches("https://good.example") })
	p.isRefused("evil.example")

	noneFailed = p.keepLookingUp("good.example.")
	restart()
	ns.apply(policy("more", "allow: [api.example]"))
	eventually(t, "a change once the API server is back", func() bool { return p.reaches("https://api.example") })
	noneFailed()
}

func TestUninstallingLeavesNothingPinned(t *testing.T) {
	ns := guarded(t)
	pods := []pod{ns.create(pod{name: "one", node: "node1"}), ns.create(pod{name: "two", node: "node2"})}
	for _, p := range pods {
		p.ready().isRefused("evil.example")
		mustContain(t, pins(t, p.node), "pod")
	}
	if _, err := run("", "helm", "uninstall", "egressd", "--namespace=egressd", "--timeout="+patience.String()); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the daemons' end", func() bool { return len(daemons(t)) == 0 })
	for _, p := range pods {
		if left := pins(t, p.node); left != "" {
			t.Errorf("pinned on %s:\n%s", p.node, left)
		}
		p.must(ns.fetch("https://evil.example", "free"))
	}

	if err := install(); err != nil {
		t.Fatal(err)
	}
	for _, p := range pods {
		p.isRefused("evil.example")
	}
}
