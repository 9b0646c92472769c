//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"
	"testing"
)

func TestABadPolicyIsRefusedWithEgressdsMessage(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(policy("good", "allow: [good.example]"))
	ns.refuses(policy("bad", "alow: [good.example]"), `unknown key "alow": did you mean allow?`)
	ns.refuses(policy("good", `allow: ["*.com"]`), "EgressPolicy/good")
	ns.refuses(ns.clusterPolicy("presets: [cluade]"), "claude")
	ns.await("egresspolicy/good", ".status.conditions[0].reason", "NoPods")
}

func TestAPolicyFollowsLabelsAndChanges(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(policy("claimed", "podSelector: {matchLabels: {state: claimed}}, allow: [good.example]"))
	p := ns.start(pod{labels: "state: warm"})
	p.isRefused("good.example")

	ns.kubectl("label", "--overwrite", "pod/agent", "state=claimed")
	eventually(t, "the list of a claimed pod", func() bool { return p.reaches("https://good.example") })

	ns.apply(policy("claimed", "podSelector: {matchLabels: {state: claimed}}, allow: [api.example]"))
	ns.await("egresspolicy/claimed", ".status.conditions[0]", `"observedGeneration":2,"reason":"Enforced"`)
	p.isRefused("good.example", direct("good.example"))
	p.must(ns.fetch("https://api.example", "changed"))

	uid := ns.get("pod/agent", ".metadata.uid")[:8]
	mustContain(t, pins(t, p.node), uid)
	ns.kubectl("delete", "pod/agent")
	eventually(t, "the removal of the guard", func() bool { return !strings.Contains(pins(t, p.node), uid) })
	ns.await("egresspolicy/claimed", ".status.conditions[0].reason", "NoPods")
}

func TestANamespaceCannotWidenTheClustersPolicy(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(ns.clusterPolicy("mode: lock, allow: [good.example], deny: [evil.example]"), policy("wider", `mode: "off", allow: [evil.example, api.example]`))
	p := ns.start(pod{})
	p.must(ns.fetch("https://api.example", "added"))
	p.isRefused("evil.example")
	p.isRefused("rotating.example")

	ns.apply(ns.clusterPolicy("managed_only: true, allow: [good.example]"))
	ns.await("egresspolicy/wider", ".status.conditions[0].message", "sets managed_only")
	p.isRefused("api.example")
	p.must(ns.fetch("https://good.example", "kept"))
	ns.await("clusteregresspolicy/"+ns.name, ".status.conditions[0].message", "1 pod on 1 node")
}

func TestDenialsShowOnThePodInTheLogAndInMetrics(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	p := ns.start(pod{name: "noisy"})
	p.isRefused("evil.example")
	ns.awaitEvent("evil.example")
	mustContain(t, ns.kubectl("describe", "pod/noisy"), "EgressDenied", `add "evil.example" to allow`)

	p.sh("for i in $(seq 100); do getent hosts flood$i.example.; done")
	daemon := daemonField(t, p.node, ".metadata.name")
	eventually(t, "the last denial in the log", func() bool {
		return strings.Contains(kubectl(t, "--namespace=egressd", "logs", daemon), fmt.Sprintf(`"namespace":%q,"pod":"noisy"`, ns.name)) &&
			strings.Contains(kubectl(t, "--namespace=egressd", "logs", daemon), "flood100.example")
	})
	ns.awaitEvent("flood1.example")
	if events := ns.events(); strings.Count(events, "EgressDenied") > 50 {
		t.Errorf("the events are not bounded:\n%s", events)
	}
	if lookups.count("flood") > 0 {
		t.Error("a refused name left the cluster")
	}
	for line := range strings.Lines(metricsOf(t, p.node)) {
		if strings.HasPrefix(line, "egressd_refused_total") && strings.Contains(line, ns.name+"/noisy") && !strings.HasSuffix(line, " 0\n") {
			return
		}
	}
	t.Error("the metrics count no refusal under the pod's name")
}
