package loader

import (
	"os"
	"testing"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

type fataler interface {
	Helper()
	Fatal(args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newGuard pins maps for a new cgroup, and attaches nothing.
func newGuard(t testing.TB) (*Guard, cgroup.Group) {
	t.Helper()
	path, err := os.MkdirTemp(lab.CgroupRoot, "agent.")
	must(t, err)
	group, err := cgroup.Resolve(path)
	must(t, err)
	guard, err := Create(group.Name)
	must(t, err)
	t.Cleanup(func() {
		guard.Close()
		_ = Remove(group.Name) // some tests remove it themselves
		must(t, group.Destroy())
	})
	return guard, group
}

func attach(t testing.TB, guard *Guard, group cgroup.Group) {
	t.Helper()
	programs, err := guard.Load()
	must(t, err)
	defer programs.Close()
	must(t, programs.Attach(group.Path, group.ID, func() error { return nil }))
}

func allowing(t testing.TB, rules ...string) *policy.Policy {
	t.Helper()
	var layer policy.Layer
	for _, rule := range rules {
		must(t, layer.Add(policy.AllowList, rule, policy.Source{}))
	}
	p, err := policy.New(layer)
	must(t, err)
	return p
}

func TestVerifiedInstructions(t *testing.T) {
	// The kernel's limit is a million, and how far a program is from it differs between kernels.
	const budget = 100_000
	guard, _ := newGuard(t)
	programs, err := guard.Load()
	must(t, err)
	defer programs.Close()
	for _, hook := range supportedHooks() {
		info, err := programs.collection.Programs[hook.name].Info()
		must(t, err)
		count, known := info.VerifiedInstructions()
		t.Logf("Linux %s: %-13s %6d instructions verified", KernelRelease(), hook.name, count)
		if !known || count > budget {
			t.Errorf("%s: want a count of at most %d", hook.name, budget)
		}
	}
}

func BenchmarkLoadAndAttach(b *testing.B) {
	for b.Loop() {
		guard, group := newGuard(b)
		attach(b, guard, group)
	}
}
