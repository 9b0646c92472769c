package admission

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

var rules = Rules{GateImage: "registry.example:5000/egressd:2", GatePullPolicy: "IfNotPresent", Runtimes: []string{"runc"}}

func parse(t *testing.T, text string) (spec Object) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	return spec
}

// prepared is a spec as the API server would hand it on after Prepare.
func prepared(t *testing.T, text string) Object {
	t.Helper()
	spec := parse(t, text)
	rules.Prepare(spec)
	return parse(t, encode(spec))
}

func encode(spec Object) string {
	data, _ := json.Marshal(spec)
	return string(data)
}

func expect(t *testing.T, what string, err error, reason string) {
	t.Helper()
	if (err == nil) != (reason == "") || err != nil && !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want %q", what, err, reason)
	}
}

func TestContainersOfEveryKind(t *testing.T) {
	for fields, reason := range map[string]string{
		"": "",
		"securityContext: {capabilities: {drop: [ALL], add: [CHOWN]}}":   "",
		"securityContext: {privileged: true}":                            "privileged",
		"securityContext: {capabilities: {add: [NET_RAW]}}":              "NET_RAW",
		"securityContext: {capabilities: {add: [net_admin]}}":            "net_admin",
		"securityContext: {capabilities: {add: [ALL]}}":                  "ALL",
		"securityContext: {capabilities: {add: [SYS_ADMIN]}}":            "SYS_ADMIN",
		"securityContext: {seccompProfile: {type: Unconfined}}":          "seccomp",
		"securityContext: {seccompProfile: {type: Localhost}}":           "seccomp",
		"securityContext: {procMount: Unmasked}":                         "procMount",
		"livenessProbe: {httpGet: {port: 80}}":                           "",
		"livenessProbe: {httpGet: {host: evil.example, port: 80}}":       "cannot name a host",
		"lifecycle: {preStop: {tcpSocket: {host: 192.0.2.1, port: 80}}}": "cannot name a host",
		"volumeMounts: [{name: egressd-lock, mountPath: /harmless}]":     "", // Prepare replaces it
	} {
		container := "[{name: tested, " + fields + "}]"
		expect(t, fields, rules.Check(prepared(t, "containers: "+container)), reason)
		expect(t, "init "+fields, rules.Check(prepared(t, "{containers: [{name: main}], initContainers: "+container+"}")), reason)

		old, spec := prepared(t, "containers: [{name: main}]"), prepared(t, "containers: [{name: main}]")
		spec["ephemeralContainers"] = parse(t, "list: "+container)["list"]
		PrepareEphemeral(spec, old)
		expect(t, "ephemeral "+fields, CheckUpdate(parse(t, encode(spec)), old), reason)
	}
}

func TestPods(t *testing.T) {
	for fields, reason := range map[string]string{
		"hostNetwork: true":      "hostNetwork",
		"hostPID: true":          "hostPID",
		"hostIPC: true":          "hostIPC",
		"runtimeClassName: runc": "",
		"runtimeClassName: kata": "Kata",
		"securityContext: {seccompProfile: {type: Unconfined}}": "seccomp",
		"volumes: [{name: v, emptyDir: {}}]":                    "",
		"volumes: [{name: v, hostPath: {path: /run}}]":          "hostPath",
		"volumes: [{name: v, nfs: {server: evil.example}}]":     "nfs",
		"volumes: [{name: v, notInventedYet: {}}]":              "notInventedYet",
	} {
		expect(t, fields, rules.Check(prepared(t, "{containers: [{name: main}], "+fields+"}")), reason)
	}
}

func TestOnlyEgressdsOwnGateGoesWithoutALock(t *testing.T) {
	const plain = "containers: [{name: main}]"
	expect(t, "an unprepared pod", rules.Check(parse(t, plain)), "lacks egressd's lock")
	expect(t, "a container with the gate's name", rules.Check(prepared(t, "containers: [{name: egressd-gate, image: mine}]")), "this name is kept")
	forged := prepared(t, "{"+plain+", initContainers: [{name: egressd-gate, image: mine}]}")
	if diff := cmp.Diff(prepared(t, plain), forged); diff != "" {
		t.Errorf("a pod's own gate survived:\n%s", diff)
	}
	for change, reason := range map[string]string{
		"image: registry.example:5000/egressd:1":                              "",
		"volumeMounts: [{name: token, mountPath: /var/run/secrets/token}]":    "",
		"image: registry.example:5001/egressd:2":                              "this name is kept",
		"command: [sh]":                                                       "this name is kept",
		"restartPolicy: Always":                                               "this name is kept",
		"volumeMounts: [{name: v, mountPath: /var/run/secrets/../../../usr}]": "this name is kept",
	} {
		spec := prepared(t, plain)
		for key, value := range parse(t, change) {
			spec.member("initContainers", GateName)[key] = value
		}
		expect(t, change, rules.Check(spec), reason)
	}
}

func TestPreparingTwiceChangesNothing(t *testing.T) {
	once := prepared(t, `{future: 7, initContainers: [{name: early}],
		containers: [{name: main, resources: {limits: {cpu: "1", vendor.example/gpu: "1"}}}]}`)
	if diff := cmp.Diff(once, prepared(t, encode(once))); diff != "" {
		t.Error(diff)
	}
	gate := once.objects("initContainers")[0]
	if got := encode(gate.Child("resources")); gate.text("name") != GateName || got != `{"limits":{"cpu":"1"}}` || once["future"] == nil {
		t.Errorf("the gate is not first, has other resources than the container's own, or a field was lost: %s", encode(once))
	}
}
