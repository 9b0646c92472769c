package loader

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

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

// smallGuard is the whole of what a running process does in the kernel for one more pod.
func smallGuard(t testing.TB, group cgroup.Group) *Guard {
	t.Helper()
	guard, err := CreateSmall(group.Name)
	must(t, err)
	attach(t, guard, group)
	return guard
}

// keepSpare returns a function that waits until a spare is ready.
func keepSpare(t testing.TB) (await func()) {
	ended := make(chan error)
	go func() { ended <- KeepSpares(t.Context(), 2) }()
	t.Cleanup(func() { must(t, <-ended) })
	return func() {
		for deadline := time.Now().Add(lab.Patience); spares.Load() == nil || len(*spares.Load()) == 0; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("no spare came")
			}
		}
	}
}

func TestASpareBecomesAWholeSmallGuard(t *testing.T) {
	keepSpare(t)()
	group, err := cgroup.Ensure(t.Name())
	must(t, err)
	defer func() { must(t, errors.Join(Remove(group.Name), group.Destroy())) }()
	spare, err := CreateSmall(group.Name)
	if must(t, err); spare.verified.Load() == nil {
		t.Fatal("the spare was not taken")
	}
	attach(t, spare, group)
	spare.Close()

	guard, server := reopen(t, group), newEchoServer(t, publicAddress(t, 1))
	sockets := agentSockets(t, group, unix.SOCK_STREAM, 2)
	if err := sockets[0].connect(server.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("with no policy, connect gives %v", err)
	}
	must(t, guard.Apply(allowing(t, server.at.String()), 0, Daemon{}))
	must(t, sockets[1].connect(server.at))
	size, err := guard.KernelMemory()
	if t.Logf("the maps take %d bytes", size); err != nil || guard.MaxGrants() != int(smallSizes["grants"]) {
		t.Errorf("it holds %d grants, %v", guard.MaxGrants(), err)
	}
}

func BenchmarkOneMoreGuard(b *testing.B) {
	for _, way := range []string{"anew", "spare"} {
		b.Run(way, func(b *testing.B) {
			await := func() {}
			if way == "spare" {
				await = keepSpare(b)
			}
			group, err := cgroup.Ensure("pod")
			must(b, err)
			for b.Loop() {
				b.StopTimer()
				_ = Remove(group.Name) // the first round has none
				await()
				b.StartTimer()
				smallGuard(b, group).Close()
			}
			must(b, errors.Join(Remove(group.Name), group.Destroy()))
		})
	}
}
