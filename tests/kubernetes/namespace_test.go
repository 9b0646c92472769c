//go:build kubernetes

package kubernetes

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
)

var namespaces atomic.Uint32

// namespace is one test's own.
type namespace struct {
	t    testing.TB
	name string
}

func guarded(t testing.TB) namespace { return newNamespace(t, "on") }

func newNamespace(t testing.TB, guard string) namespace {
	t.Helper()
	ns := namespace{t, fmt.Sprint("test", namespaces.Add(1))}
	ns.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {egressd.io/guard: %q}}}`, ns.name, guard),
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: agent}, automountServiceAccountToken: false}`)
	t.Cleanup(func() {
		if t.Failed() {
			events, _ := ns.try("", "get", "events", "--field-selector=type=Warning")
			t.Log(events, "\n", daemonLogs())
		}
		_, _ = ns.try("", "delete", "pods", "--all", "--wait=false")
	})
	return ns
}

func (ns namespace) try(input string, args ...string) (string, error) {
	return run(input, append([]string{"kubectl", "--namespace=" + ns.name}, args...)...)
}

func (ns namespace) kubectl(args ...string) string {
	ns.t.Helper()
	return kubectl(ns.t, append([]string{"--namespace=" + ns.name}, args...)...)
}

func (ns namespace) tryApply(manifests ...string) (string, error) {
	return ns.try("---\n"+strings.Join(manifests, "\n---\n"), "apply", "--server-side", "--filename=-")
}

// apply waits out a webhook that kube-proxy does not lead to yet.
func (ns namespace) apply(manifests ...string) (output string) {
	ns.t.Helper()
	eventually(ns.t, "the webhooks", func() bool {
		var err error
		if output, err = ns.tryApply(manifests...); err != nil && !strings.Contains(output, "failed calling webhook") {
			ns.t.Fatal(err)
		}
		return err == nil
	})
	return output
}

// refuses checks that the API server refuses a manifest, and gives that reason.
func (ns namespace) refuses(manifest, reason string) {
	ns.t.Helper()
	if output, err := ns.tryApply(manifest); err == nil || !strings.Contains(output, reason) {
		ns.t.Errorf("%s\nwas not refused with %q, but gave:\n%s", manifest, reason, output)
	}
}

func (ns namespace) get(object, path string) string {
	ns.t.Helper()
	return ns.kubectl("get", object, "--output=jsonpath={"+path+"}")
}

// await waits until a field of an object holds some text.
func (ns namespace) await(object, path, text string) {
	ns.t.Helper()
	eventually(ns.t, fmt.Sprintf("%q in %s of %s", text, path, object), func() bool { return strings.Contains(ns.get(object, path), text) })
}

func (ns namespace) events() string { return ns.kubectl("get", "events") }

func (ns namespace) awaitEvent(text string) {
	ns.t.Helper()
	eventually(ns.t, "an event with "+text, func() bool { return strings.Contains(ns.events(), text) })
}

func policy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: egressd.io/v1alpha1, kind: EgressPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// clusterPolicy selects this namespace alone, and has its name.
func (ns namespace) clusterPolicy(spec string) string {
	return fmt.Sprintf(`{apiVersion: egressd.io/v1alpha1, kind: ClusterEgressPolicy, metadata: {name: %[1]s},
		spec: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, %s}}`, ns.name, spec)
}

// pod has one container, which runs first and then sleeps. Its labels, spec and container are YAML to add.
type pod struct {
	name, node              string
	first                   string
	grace                   int
	labels, spec, container string

	ns namespace
}

func (p pod) manifest() string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}}, spec: {%s
 nodeName: %s, serviceAccountName: agent, terminationGracePeriodSeconds: %d,
 containers: [{%s name: main, image: "localhost/tools:bed", command: [sh, -c, %q]}]}}`,
		cmp.Or(p.name, "agent"), p.labels, p.spec, cmp.Or(p.node, "node2"), p.grace, p.container, p.first+"\nexec sleep 1d")
}

// create does not wait for the pod.
func (ns namespace) create(p pod) pod {
	ns.t.Helper()
	p.ns, p.name, p.node = ns, cmp.Or(p.name, "agent"), cmp.Or(p.node, "node2")
	ns.apply(p.manifest())
	return p
}

func (ns namespace) start(p pod) pod {
	ns.t.Helper()
	return ns.create(p).ready()
}

func (p pod) ready() pod {
	p.ns.t.Helper()
	p.ns.kubectl("wait", "--for=condition=Ready", "--timeout="+patience.String(), "pod/"+p.name)
	return p
}

func (p pod) sh(script string) (string, bool) {
	p.ns.t.Helper()
	return shell(p.ns.t, p.node, p.ns.name+"/"+p.name+"/main", script)
}

// fetch is a command that requests a URL with the namespace's name as the start of its path.
func (ns namespace) fetch(site, path string) string {
	return "curl -fsSk -m 60 " + site + "/" + ns.name + "/" + path
}

// arrivals counts the requests of fetch that reached a host.
func (ns namespace) arrivals(host, path string) int {
	return requests.count(host + "/" + ns.name + "/" + path)
}

func (p pod) reaches(site string) bool {
	p.ns.t.Helper()
	_, ok := p.sh(p.ns.fetch(site, "probe"))
	return ok
}

func (p pod) must(script string) string {
	p.ns.t.Helper()
	output, ok := p.sh(script)
	if !ok {
		p.ns.t.Fatalf("%s failed: %s", script, output)
	}
	return output
}

var refusals atomic.Uint32

// isRefused checks that a request does not arrive from the pod, and does from one with no guard.
func (p pod) isRefused(host string, curlFlags ...string) {
	t, path := p.ns.t, fmt.Sprint("refused-", refusals.Add(1), "-")
	t.Helper()
	command := p.ns.fetch("https://"+host, path) + " " + strings.Join(curlFlags, " ")
	if output, ok := p.sh(command); ok || p.ns.arrivals(host, path) > 0 {
		t.Fatalf("%s arrived: %s", command, output)
	}
	if output := onNode(t, p.node, command); p.ns.arrivals(host, path) == 0 {
		t.Fatalf("%s does not arrive with no guard either: %s", command, output)
	}
}

// direct has curl go to the shared front end without a lookup.
func direct(host string) string { return "--resolve " + host + ":443:" + frontEnd }
