//go:build kubernetes

package kubernetes

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// webServer answers on port 8080, for a pod's first command.
const webServer = "echo served >/tmp/index.html; httpd -p 8080 -h /tmp"

func service(name, selector string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s ports: [{port: 8000, targetPort: 8080}]}}", name, selector)
}

func TestServicesByName(t *testing.T) {
	t.Parallel()
	ns, tools := guarded(t), newNamespace(t, "off")
	tools.apply(service("web", "selector: {app: web},"), service("other", "selector: {app: web},"), service("members", "clusterIP: None, selector: {app: web},"))
	server := tools.create(pod{node: "node1", labels: "app: web", first: webServer, spec: "hostname: one, subdomain: members,"})
	ns.apply(policy("list", fmt.Sprintf("services: [web.%[1]s, members.%[1]s, kubernetes.default]", tools.name)))
	p := ns.start(pod{spec: "automountServiceAccountToken: true,"})
	server.ready()
	for _, target := range []string{"web.%s:8000", "web.%s.svc.cluster.local:8000", "one.members.%s:8080"} {
		command := "curl -fsS -m 10 http://" + fmt.Sprintf(target, tools.name)
		eventually(t, command, func() bool { output, _ := p.sh(command); return output == "served" })
	}
	p.must(`curl -fsS --cacert /var/run/secrets/kubernetes.io/serviceaccount/ca.crt https://$KUBERNETES_SERVICE_HOST/readyz`)
	if events := ns.events(); strings.Contains(events, "EgressDenied") {
		t.Errorf("allowed Services made denials:\n%s", events)
	}

	for _, target := range []string{"other." + tools.name, tools.get("service/other", ".spec.clusterIP")} {
		command := "curl -fsS -m 10 http://" + target + ":8000"
		eventually(t, "the Service from an unguarded pod", func() bool { return onNode(t, p.node, command) == "served" })
		if output, ok := p.sh(command); ok {
			t.Errorf("an unlisted Service answered: %s", output)
		}
	}
	ns.awaitEvent(`add "other.` + tools.name + `" to allow, or to services`)
}

func TestProbesPassAndOtherPodsNeedListen(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.start(pod{first: webServer, container: "readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1},"})
	call := "curl -fsS -m 2 http://" + ns.get("pod/agent", ".status.podIP") + ":8080"
	if output := onNode(t, "node1", call); output == "served" {
		t.Error("another pod got in with no listen")
	}
	ns.apply(policy("list", "listen: [8080]"))
	eventually(t, "the listen port", func() bool { return onNode(t, "node1", call) == "served" })
}

// muslClient is a ConfigMap with a program that looks a name up through musl, as Alpine's do.
func muslClient(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "lookup")
	if _, err := run("", "musl-gcc", "-static", "-s", "-o", program, "../testdata/clients/getaddrinfo.c"); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: musl}, binaryData: {lookup: %q}}", base64.StdEncoding.EncodeToString(data))
}

func TestSearchListsMakeNoFalseDenials(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(policy("list", "allow: [good.example]"), muslClient(t))
	const volume, mount = "volumes: [{name: musl, configMap: {name: musl, defaultMode: 0755}}],", "volumeMounts: [{name: musl, mountPath: /musl}],"
	usual := ns.create(pod{name: "usual", spec: volume, container: mount})
	// NodeLocal DNSCache gives pods a link-local server.
	local := ns.create(pod{name: "local", container: mount, spec: volume + `dnsPolicy: None,
		dnsConfig: {nameservers: [169.254.20.10], searches: [corp.test, eu.compute.internal], options: [{name: ndots, value: "5"}]},`})
	for _, p := range []pod{usual, local} {
		mustContain(t, p.ready().must("/musl/lookup good.example"), frontEnd)
		p.must(ns.fetch("https://good.example", p.name))
	}
	// Events keep their order, so any false denial comes before these.
	usual.sh("/musl/lookup last.example; getent hosts usual.example.")
	local.sh("getent hosts local.example.")
	ns.awaitEvent("usual.example")
	ns.awaitEvent("local.example")
	if events := ns.events(); strings.Contains(events, "good.example") || strings.Count(events, "Refused dns last.example") != 1 {
		t.Errorf("want one denial of last.example, and none of good.example:\n%s", events)
	}
}

// upload keeps one connection to a site open, and sends it a line whenever the result is called.
func (p pod) upload(scheme, host string) (isAlive func()) {
	name := "stream-" + p.name + "-" + scheme
	p.must(fmt.Sprintf("touch /tmp/%[1]s; (tail -f /tmp/%[1]s | %[2]s --http1.1 -m 3600 -H Expect: -T -) >/dev/null 2>&1 &", name, p.ns.fetch(scheme+"://"+host, name)))
	sent := 0
	isAlive = func() {
		p.ns.t.Helper()
		sent++
		p.must(fmt.Sprintf("echo %d >>/tmp/%s", sent, name))
		eventually(p.ns.t, "a line of "+name, func() bool { return p.ns.arrivals(host, fmt.Sprint(name, " line ", sent)) > 0 })
	}
	isAlive()
	return isAlive
}

func TestAnswersThatChangeExpireOrOverflow(t *testing.T) {
	t.Parallel()
	ns := guarded(t)
	ns.apply(policy("list", "allow: [rotating.example, large.example]"))
	p := ns.start(pod{})
	streamIsAlive := p.upload("https", "rotating.example")
	first, _, _ := strings.Cut(p.must("getent ahostsv4 rotating.example."), " ")
	eventually(t, "new addresses", func() bool {
		p.must(ns.fetch("https://rotating.example", "again"))
		return !strings.Contains(p.must("getent ahostsv4 rotating.example."), first)
	})
	// A JVM keeps an address after its TTL.
	p.must(ns.fetch("https://rotating.example", "kept") + " --resolve rotating.example:443:" + first)
	streamIsAlive()

	addresses := p.must("getent ahostsv4 large.example. | awk '/STREAM/ {print $1}'")
	if n := len(strings.Fields(addresses)); n < 32 {
		t.Errorf("the pod got %d addresses of a truncated answer", n)
	}
	p.must("for a in " + strings.Join(strings.Fields(addresses), " ") + "; do " + ns.fetch("https://large.example", "each") + " --resolve large.example:443:$a || exit; done")
}

// The address stands in for a cloud's identity service, which is link-local too.
func TestNoPolicyOpensTheFloor(t *testing.T) {
	t.Parallel()
	const linkLocal = "169.254.77.7"
	ns := guarded(t)
	if _, err := run("", "ip", "address", "replace", linkLocal+"/32", "dev", "lo"); err != nil {
		t.Fatal(err)
	}
	ns.apply(ns.clusterPolicy(`mode: "off", strict: false`))
	ns.refuses(ns.clusterPolicy("exempt: ["+linkLocal+"]"), linkLocal)
	p := ns.start(pod{})
	p.must(ns.fetch("https://evil.example", "open"))
	p.isRefused(linkLocal)
}
