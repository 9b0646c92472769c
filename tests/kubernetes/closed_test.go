//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestAPodIsGuardedFromItsFirstInstruction(t *testing.T) {
	t.Parallel()
	ns, trap := guarded(t), newTrap(t)
	ns.apply(policy("list", "allow: [good.example]"))
	var pods []pod
	for _, node := range nodes {
		early := fmt.Sprintf(`initContainers: [{name: early, image: "localhost/tools:bed", command: [sh, -c, %q]}],`,
			trap.attempt()+" & "+ns.fetch("https://good.example", "first-"+node)+"; wait")
		pods = append(pods, ns.create(pod{name: node, node: node, spec: early, first: trap.attempt()}))
	}
	for _, p := range pods {
		p.ready().sh(trap.attempt())
		if ns.arrivals("good.example", "first-"+p.node) != 1 {
			t.Errorf("the first allowed request on %s did not arrive", p.node)
		}
		p.isRefused("evil.example")
		p.isRefused("evil.example", direct("evil.example")) // a neighbour on the allowed name's address
		if status := p.must("cat /proc/1/status"); !strings.Contains(status, "CapBnd:\t00000000a80405fb") || !strings.Contains(status, "Seccomp:\t2") {
			t.Errorf("the container lacks seccomp, or has other capabilities than the default less NET_RAW:\n%s", status)
		}
		level := "cgroup-only" // on this machine's kernel, whatever the chart says
		if p.node == "node2" && os.Getenv("GUEST") != "" {
			level = "lsm"
		}
		mustContain(t, kubectl(t, "--namespace=egressd", "logs", daemonField(t, p.node, ".metadata.name")), `"enforcement":"`+level+`"`)
	}
	trap.mustBeEmpty(t)
	ns.await("egresspolicy/list", ".status.conditions[0].message", "2 pods on 2 nodes")
	mustContain(t, ns.get("egresspolicy/list", ".status.nodes"), nodes...)
}

func TestWithTheDaemonDownNothingStartsAndGuardsStay(t *testing.T) {
	ns, trap := guarded(t), newTrap(t)
	ns.apply(policy("list", "allow: [good.example]"))
	// Its container ends when told to, so that kubelet starts it again with no gate before it.
	running := ns.create(pod{name: "running", first: trap.attempt() + "; until [ -e /tmp/end ]; do sleep 0.2; done; exit"})
	ended := ns.start(pod{name: "ended"})
	running.ready().must(ns.fetch("https://good.example", "before"))
	endedUID := ns.get("pod/ended", ".metadata.uid")[:8]
	mustContain(t, pins(t, ended.node), endedUID)

	restart := stopDaemons(t)
	running.must(ns.fetch("https://good.example", "granted") + " " + direct("good.example"))
	running.isRefused("evil.example", direct("evil.example"), "-m 3") // with no daemon, nothing ends a refused connection
	ns.kubectl("delete", "pod/ended")

	// The new pod's own DNS server and hosts file cannot open its gate.
	waiting := ns.create(pod{name: "waiting", first: trap.attempt(), spec: `restartPolicy: Never,
		dnsPolicy: None, dnsConfig: {nameservers: [198.51.100.53]}, hostAliases: [{ip: 198.51.100.53, hostnames: [localhost]}],`})
	ns.await("pod/waiting", ".status.initContainerStatuses[0].state", "running")
	ns.kubectl("debug", "pod/waiting", "--profile=baseline", "--image=localhost/tools:bed", "--", "sh", "-c", trap.attempt())
	ns.await("pod/waiting", ".status.ephemeralContainerStatuses[0].state", "egressd-has-not-guarded-this-pod")
	running.must("(sleep 1; touch /tmp/end) >/dev/null 2>&1 &")
	ns.await("pod/running", ".status.containerStatuses[0]", "egressd-has-not-guarded-this-pod")
	if state := ns.get("pod/waiting", ".status.containerStatuses[0].state"); !strings.Contains(state, "PodInitializing") {
		t.Fatalf("with no daemon, the pod's container is %s", state)
	}

	restart()
	for _, p := range []pod{waiting, running} {
		p.ready().must(ns.fetch("https://good.example", "after"))
	}
	eventually(t, "the removal of the ended pod's guard", func() bool { return !strings.Contains(pins(t, ended.node), endedUID) })
	trap.mustBeEmpty(t)
}

// The runtime drops a plugin that takes 2 s, and starts the pod without it.
func TestASlowDaemonHoldsThePod(t *testing.T) {
	ns, trap := guarded(t), newTrap(t)
	signalDaemon(t, "node2", "STOP")
	t.Cleanup(func() { signalDaemon(t, "node2", "CONT") })
	p := ns.create(pod{first: trap.attempt(), spec: "restartPolicy: Never,"})
	ns.await("pod/agent", ".status.initContainerStatuses[0].state", "running")
	signalDaemon(t, "node2", "CONT")
	p.ready().isRefused("good.example") // no policy selects it
	trap.mustBeEmpty(t)
}

func TestAPodOutlivesItsRuntimeAndItsSandbox(t *testing.T) {
	ns, trap := guarded(t), newTrap(t)
	ns.apply(policy("list", "allow: [good.example]"))
	p := ns.start(pod{first: trap.attempt() + "; " + ns.fetch("https://good.example", "start")})
	eventually(t, "the first start", func() bool { return ns.arrivals("good.example", "start") == 1 })
	sandbox := processOf(t, p.node, ns.get("pod/agent", ".metadata.uid"), `container-type":"sandbox`)
	onNode(t, p.node, "kill -KILL "+sandbox+"; (sleep 0.5; kill -KILL $(cat /node/containerd.pid)) >/dev/null 2>&1 &")
	eventually(t, "a start in a new sandbox", func() bool { return ns.arrivals("good.example", "start") == 2 })
	trap.mustBeEmpty(t)
}

func TestAdmissionRefusesWhatAGuardCannotHold(t *testing.T) {
	t.Parallel()
	ns, open := guarded(t), newNamespace(t, "off")
	ns.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}`)
	p := ns.start(pod{})
	for reason, refused := range map[string]pod{
		"a privileged container": {container: "securityContext: {privileged: true},"},
		"NET_ADMIN":              {container: "securityContext: {capabilities: {add: [NET_ADMIN]}},"},
		"hostNetwork":            {spec: "hostNetwork: true,"},
		"gVisor and Kata":        {spec: "runtimeClassName: gvisor,"},
	} {
		refused.name = "refused"
		ns.refuses(refused.manifest(), reason)
		if _, err := open.try("---\n"+refused.manifest(), "create", "--dry-run=server", "--filename=-"); err != nil {
			t.Errorf("an unguarded namespace refuses it too: %v", err)
		}
	}
	for profile, reason := range map[string]string{"sysadmin": "a privileged container", "netadmin": "NET_ADMIN"} {
		output, _ := ns.try("", "debug", "pod/agent", "--profile="+profile, "--image=localhost/tools:bed", "--", "true")
		mustContain(t, output, "denied the request", reason)
	}
	output, _ := ns.try("", "set", "image", "pod/agent", "egressd-gate=localhost/tools:bed")
	mustContain(t, output, "the image of egressd-gate cannot change")

	trap := newTrap(t)
	ns.kubectl("debug", "pod/"+p.name, "--profile=baseline", "--image=localhost/tools:bed", "--", "sh", "-c", trap.attempt()+"; true")
	ns.await("pod/agent", ".status.ephemeralContainerStatuses[0].state", "Completed")
	trap.mustBeEmpty(t)

	for label, reason := range map[string]string{"egressd egressd.io/guard=on": "its own namespace", open.name + " egressd.io/guard=true": "either on or off"} {
		output, _ := ns.try("", append([]string{"label", "--overwrite", "namespace"}, strings.Fields(label)...)...)
		mustContain(t, output, reason)
	}
}

func TestLabellingANamespaceGuardsItsRunningPods(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t, "off")
	ns.apply(policy("list", "allow: [good.example]"))
	p := ns.start(pod{})
	p.must(ns.fetch("https://evil.example", "before"))
	kubectl(t, "label", "--overwrite", "namespace", ns.name, "egressd.io/guard=on")
	ns.await("egresspolicy/list", ".status.conditions[0].reason", "Enforced")
	p.isRefused("evil.example")
	ns.awaitEvent("create it again")

	kubectl(t, "label", "namespace", ns.name, "egressd.io/guard-")
	ns.apply(policy("list", "allow: [api.example]"))
	eventually(t, "the new list", func() bool { return p.reaches("https://api.example") })
	p.isRefused("evil.example")
}

// kubelet gives the containers of a dead sandbox the pod's whole grace period.
func TestAPolicyNarrowsForContainersThatOutlastTheirSandbox(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(policy("list", "allow: [good.example]"))
	p := ns.start(pod{grace: 3600})
	uid := ns.get("pod/agent", ".metadata.uid")
	t.Cleanup(func() {
		_, _ = ns.try("", "delete", "pod/agent", "--grace-period=1", "--wait=false")
		onNode(t, p.node, "kill -KILL "+processOf(t, p.node, uid))
	})
	p.must(ns.fetch("https://good.example", "before"))
	onNode(t, p.node, "kill -KILL "+processOf(t, p.node, uid, `container-type":"sandbox`))
	ns.awaitEvent("Pod sandbox changed")
	ns.apply(policy("list", "allow: [api.example]"))
	ns.await("egresspolicy/list", ".status.conditions[0]", `"observedGeneration":2,"reason":"Enforced"`)
}
