//go:build linux

package node

import (
	"os"
	"path/filepath"
	"testing"

	nri "github.com/containerd/nri/pkg/api"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

func TestOnlyAPodsOwnCgroupNamesIt(t *testing.T) {
	const uid = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
	for name, want := range map[string]string{
		"kubepods/burstable/pod" + uid: uid,
		"kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod0f1e2d3c_4b5a_6978_8796_a5b4c3d2e1f0.slice": uid,
		"kubepods/pod0f1e2d3c4b5a69788796a5b4c3d2e1f0":                                                               "0f1e2d3c4b5a69788796a5b4c3d2e1f0",
		"kubepods/pod" + uid + "/container":                                                                          "",
		"kubepods/burstable":                                                                                         "",
		"agent.slice":                                                                                                "",
	} {
		if got := podUID(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestSandboxesThatNoGuardCanHold(t *testing.T) {
	o, own := Options{Runtimes: []string{"runc"}}, &nri.LinuxPodSandbox{Namespaces: []*nri.LinuxNamespace{{Type: "network"}}}
	for sandbox, guardable := range map[*nri.PodSandbox]bool{
		{Linux: own}:                          true,
		{Linux: own, RuntimeHandler: "runc"}:  true,
		{Linux: own, RuntimeHandler: "runsc"}: false,
		{Linux: &nri.LinuxPodSandbox{}}:       false,
	} {
		if err := o.checkGuardable(sandbox); (err == nil) != guardable {
			t.Errorf("%v: %v", sandbox, err)
		}
	}
}

func TestTheNodesCgroupOnlyFileWinsOverTheChart(t *testing.T) {
	present := filepath.Join(t.TempDir(), "cgroup-only")
	if err := os.WriteFile(present, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		asked    bool
		nodeFile string
		want     bool
	}{{false, present + ".not", false}, {true, present + ".not", true}, {false, present, true}, {false, present + "/unreadable", true}} {
		own := filepath.Join(t.TempDir(), "cgroup-only")
		err := keepToCgroups(c.asked, c.nodeFile, own)
		if _, absent := os.Stat(own); err != nil || (absent == nil) != c.want {
			t.Errorf("%+v: %v, %v", c, err, absent)
		}
	}
	if keepToCgroups(false, present, present+"/unwritable") == nil {
		t.Error("the daemon would run on without the file")
	}
}

func TestOneFaultyPolicyEmptiesTheList(t *testing.T) {
	read := func(namespace, spec string) *resource.Policy {
		return resource.Cluster{}.Parse(api.Object{Meta: api.Meta{Namespace: namespace, Name: "x"}, Spec: []byte(spec)})
	}
	wide := read("team", `{"mode": "off"}`)
	if layers, _, err := (plan{policies: []*resource.Policy{wide}}).layers(); len(layers) != 1 || err != nil {
		t.Fatal(layers, err)
	}
	if layers, _, err := (plan{policies: []*resource.Policy{wide, read("", `{"keyOfALaterRelease": true}`)}}).layers(); layers != nil || err == nil {
		t.Errorf("the namespace's policy stands without the cluster's: %v, %v", layers, err)
	}
}

func TestOnlyWatchedCopiesAreKept(t *testing.T) {
	folder, inUse := t.TempDir(), api.Query{Resource: api.Policies, Namespace: "in-use"}
	kept := map[string]bool{
		filepath.Base(copyOf(inUse)): true, "daemon.lock": true,
		filepath.Base(copyOf(api.Query{Resource: api.Policies, Namespace: "left-behind"})): false,
	}
	for name := range kept {
		if err := os.WriteFile(filepath.Join(folder, name), []byte("{}"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	(&view{watches: map[api.Query]*watch{inUse: {}}}).removeUnwatchedCopies(folder)
	for name, want := range kept {
		if _, err := os.Stat(filepath.Join(folder, name)); (err == nil) != want {
			t.Errorf("%s: got %v, want it kept: %t", name, err, want)
		}
	}
}
