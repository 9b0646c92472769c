//go:build kubernetes

package kubernetes

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

const chart = "../../packaging/helm/egressd"

var (
	bed   = os.Getenv("BED")
	nodes = []string{"node1", "node2"}
	// patience bounds every wait. An emulated node needs far more than a real one.
	patience = map[bool]time.Duration{false: 2 * time.Minute, true: 15 * time.Minute}[os.Getenv("GUEST") != ""]
	// kubelets are on the bed's own network, with certificates that they signed themselves.
	kubelets = &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
)

func TestMain(m *testing.M) {
	if _, err := os.Stat("/run/sealed"); err != nil || bed == "" {
		log.Fatal("these tests run only inside tests/beds/kubernetes: use make test-kubernetes")
	}
	if err := errors.Join(startInternet(), startShells(), install()); err != nil {
		log.Fatal(err, "\n", daemonLogs())
	}
	m.Run()
}

func run(input string, command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func kubectl(t testing.TB, args ...string) string {
	t.Helper()
	output, err := run("", append([]string{"kubectl"}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// install leaves cgroupOnly unset on a guest's cluster, so that the guest loads the machine-wide hooks.
// The node on this machine's kernel has /etc/egressd/cgroup-only in any case.
func install() error {
	_, err := run("", "helm", "install", "egressd", chart, "--namespace=egressd", "--create-namespace", "--wait", "--timeout="+patience.String(),
		"--set=image.pullPolicy=Never", "--set=node.drainSeconds=3600", "--set=controller.replicas=1", `--set=controller.nodeSelector.kubernetes\.io/hostname=node1`,
		fmt.Sprint("--set=cgroupOnly=", os.Getenv("GUEST") == ""))
	return err
}

// startShells gives each node an unguarded pod that sees the node's processes and pins.
func startShells() error {
	var manifest string
	for _, node := range nodes {
		manifest += fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: %[1]s}, spec: {nodeName: %[1]s, hostPID: true, automountServiceAccountToken: false,
 containers: [{name: main, image: "localhost/tools:bed", command: [sleep, 1d], volumeMounts: [{name: pins, mountPath: /pins}, {name: run, mountPath: /node}]}],
 volumes: [{name: pins, hostPath: {path: /sys/fs/bpf}}, {name: run, hostPath: {path: /run}}]}}
`, node)
	}
	if _, err := run(manifest, "kubectl", "create", "--filename=-"); err != nil {
		return err
	}
	_, err := run("", "kubectl", "wait", "--for=condition=Ready", "--timeout="+patience.String(), "pod/node1", "pod/node2")
	return err
}

// shell runs a script in a container and reports whether it succeeded. It goes straight to kubelet,
// which is quicker than kubectl and needs no API server.
func shell(t testing.TB, node, container, script string) (output string, ok bool) {
	t.Helper()
	encoded := base64.StdEncoding.EncodeToString([]byte("(" + script + "\n) 2>&1; echo \"exit:$?\""))
	command := "sh -c echo${IFS}" + encoded + "|base64${IFS}-d|sh" // kubelet splits it at spaces
	response, err := kubelets.Post("https://203.0.113.1"+node[len("node"):]+":10250/run/"+container+"?cmd="+url.QueryEscape(command), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	output, status, found := strings.Cut(string(body), "exit:")
	if !found {
		t.Fatalf("cannot run %q in %s: %s", script, container, body)
	}
	return strings.TrimSpace(output), status == "0\n"
}

func onNode(t testing.TB, node, script string) string {
	t.Helper()
	output, _ := shell(t, node, "default/"+node+"/main", script)
	return output
}

// processOf returns the process ID on its node of each container whose OCI spec holds all the texts.
func processOf(t testing.TB, node string, texts ...string) string {
	t.Helper()
	script := "for task in /node/containerd/io.containerd.runtime.v2.task/k8s.io/*; do "
	for _, text := range texts {
		script += "grep -qsF -e '" + text + "' $task/config.json && "
	}
	return onNode(t, node, script+"cat $task/init.pid 2>/dev/null && echo -n ' '; done")
}

func signalDaemon(t testing.TB, node, signal string) {
	t.Helper()
	onNode(t, node, "kill -"+signal+" "+processOf(t, node, "--node="+node))
}

func pins(t testing.TB, node string) string {
	return onNode(t, node, "find /pins/egressd* -mindepth 1 -maxdepth 1 2>/dev/null")
}

// stopDaemons deletes the daemons' pods, and keeps new ones off the nodes until the result is called.
func stopDaemons(t testing.TB) (restart func()) {
	t.Helper()
	selectNodes := func(value string) {
		kubectl(t, "--namespace=egressd", "patch", "daemonset/egressd", "--patch", `{"spec":{"template":{"spec":{"nodeSelector":{"stopped":`+value+`}}}}}`)
	}
	selectNodes(`"yes"`)
	eventually(t, "the daemons' end", func() bool { return len(daemons(t)) == 0 })
	restart = func() {
		selectNodes("null")
		awaitDaemons(t)
	}
	t.Cleanup(restart)
	return restart
}

func daemons(t testing.TB) []string {
	return strings.Fields(kubectl(t, "--namespace=egressd", "get", "pods", "--selector=app.kubernetes.io/component=node", "--output=jsonpath={.items[*].metadata.name}"))
}

// daemonField reads a field of a node's daemon pod.
func daemonField(t testing.TB, node, path string) string {
	return kubectl(t, "--namespace=egressd", "get", "pods", "--selector=app.kubernetes.io/component=node", "--field-selector=spec.nodeName="+node,
		"--output=jsonpath={.items[0]"+path+"}")
}

func awaitDaemons(t testing.TB) {
	t.Helper()
	kubectl(t, "--namespace=egressd", "rollout", "status", "daemonset/egressd", "--timeout="+patience.String())
	eventually(t, "one daemon a node", func() bool { return len(daemons(t)) == len(nodes) })
}

// daemonLogs returns the latest complaints of egressd's pods.
func daemonLogs() string {
	output, err := run("", "kubectl", "--namespace=egressd", "logs", "--selector=app.kubernetes.io/name=egressd", "--tail=-1")
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool {
		return strings.Contains(line, `"event":`) || strings.Contains(line, "10.96.0.1:443") || strings.Contains(line, `"level":"info"`)
	})
	return cmp.Or(strings.Join(lines[max(0, len(lines)-15):], "\n"), fmt.Sprint(err))
}

func metricsOf(t testing.TB, node string) string {
	output, _ := run("", "curl", "--silent", "--max-time", "60", "http://"+daemonField(t, node, ".status.podIP")+":9464/metrics")
	return output
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline, pause := time.Now().Add(patience), 20*time.Millisecond; !holds(); pause = min(2*pause, 500*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
		time.Sleep(pause)
	}
}

func mustContain(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
