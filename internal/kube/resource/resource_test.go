package resource

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/policy"
)

func parse(t *testing.T, namespace, spec string) *Policy {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(spec))
	if err != nil {
		t.Fatal(err)
	}
	return Cluster{Domain: "cluster.local", APIServer: "10.96.0.1:443"}.Parse(api.Object{Meta: api.Meta{Namespace: namespace, Name: "x"}, Spec: data})
}

func TestFaultsAreNamed(t *testing.T) {
	const hosts = "secrets: {TOKEN: {hosts: [api.example], "
	for _, c := range []struct{ namespace, spec, reason string }{
		{"team", "", ""},
		{"team", "{allow: [a.example], listen: [8080], podSelector: {}}", ""},
		{"team", "alow: []", `EgressPolicy/x: unknown key "alow"`},
		{"team", "podSelector: {app: web}", `podSelector: json: unknown field "app"`},
		{"team", "podSelector: {matchExpressions: [{key: a, operator: Like}]}", "podSelector"},
		{"team", "namespaceSelector: {}", "only in a ClusterEgressPolicy"},
		{"team", "managed_only: true", "only in a ClusterEgressPolicy"},
		{"team", "mode: watch", "use audit"},
		{"team", "mode: off", `write "off" in quotes`},
		{"team", "services: [a.b.c]", "write NAME"},
		{"team", "services: ['*.tools']", "write NAME"},
		{"team", "services: ['web:http']", `"web:http"`},
		{"", "services: [web]", "must give the namespace"},
		{"team", hosts + "secretKeyRef: {name: s, key: k}}}", ""},
		{"team", hosts + "}}", "needs secretKeyRef"},
		{"team", hosts + "file: /etc/shadow, secretKeyRef: {name: s, key: k}}}", "cannot name a file"},
		{"team", hosts + "secretKeyRef: {namespace: other, name: s, key: k}}}", "its own namespace"},
		{"team", hosts + "secretKeyRef: {name: 's,metadata.name=t', key: k}}}", "needs secretKeyRef"},
		{"team", "secrets: {TOKEN: null}", "needs secretKeyRef"},
		{"", hosts + "secretKeyRef: {name: s, key: k}}}", "the Secret's namespace"},
	} {
		if err := parse(t, c.namespace, c.spec).Err; (err == nil) != (c.reason == "") || err != nil && !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: got %v, want %q", c.spec, err, c.reason)
		}
	}
}

func TestServicesInEverySpelling(t *testing.T) {
	const web = "web.team.svc.cluster.local +.web.team.svc.cluster.local"
	for service, want := range map[string]string{
		"web": web, "' Web.team '": web, "web.team.svc": web, "web.team.svc.cluster.local.": web,
		"db.data:5432":       "db.data.svc.cluster.local:5432 +.db.data.svc.cluster.local:5432",
		"kubernetes.default": "kubernetes.default.svc.cluster.local +.kubernetes.default.svc.cluster.local 10.96.0.1:443",
	} {
		p := parse(t, "team", "services: ["+service+"]")
		var rules []string
		for _, rule := range p.Layer.Rules[policy.ExemptList] {
			rules = append(rules, rule.String())
		}
		if got := strings.Join(rules, " "); got != want || p.Err != nil {
			t.Errorf("%s: got %s (%v), want %s", service, got, p.Err, want)
		}
	}
}

func TestAnUnreadableSelectorSelectsEveryPod(t *testing.T) {
	labels := map[string]string{"app": "other"}
	if parse(t, "", "podSelector: {matchLabels: {app: web}}").Selects(nil, labels) || !parse(t, "", "podSelector: {app: web}").Selects(nil, labels) {
		t.Error("a faulty policy must reach the pods that it may be meant for, and a sound one only its own")
	}
}

func TestStatus(t *testing.T) {
	current := Use{Generation: 2, Pods: 3}
	for want, uses := range map[string][]Use{
		"False NoPods":   nil,
		"True Enforced":  {current, current},
		"False Updating": {current, {Generation: 1, Pods: 1}},
		"False Problem":  {current, {Generation: 2, Pods: 1, Problem: "no such Secret"}},
		"True Overruled": {current, {Generation: 2, Pods: 1, Overruled: "ignored"}},
	} {
		reports := []Report{{Node: "idle"}}
		for _, use := range uses {
			reports = append(reports, Report{Node: "busy", Policies: map[string]Use{"uid": use}})
		}
		c := StatusOf(api.Meta{UID: "uid", Generation: 2}, Status{}, reports).Conditions[0]
		if got := string(c.Status) + " " + c.Reason; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
