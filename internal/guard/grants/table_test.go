//go:build linux

package grants

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

var shared = netip.MustParseAddr("192.0.2.1")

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

func allowing(t fataler, rules ...string) *policy.Policy {
	t.Helper()
	var layer policy.Layer
	for _, rule := range rules {
		must(t, layer.Add(policy.AllowList, rule, policy.Source{}))
	}
	p, err := policy.New(layer)
	must(t, err)
	return p
}

func change(t fataler, table *Table, p *policy.Policy) {
	t.Helper()
	staged, err := table.Stage(p, loader.Daemon{})
	must(t, err)
	must(t, staged.Commit())
}

func newTable(t testing.TB, rules ...string) *Table {
	t.Helper()
	kernel, err := loader.Create(t.Name())
	must(t, err)
	t.Cleanup(func() {
		kernel.Close()
		must(t, loader.Remove(t.Name()))
	})
	table, err := Open(kernel)
	must(t, err)
	change(t, table, allowing(t, rules...))
	return table
}

// wantOpen asks the kernel, after it has dropped the sets that nothing uses.
func wantOpen(t *testing.T, table *Table, ports map[uint16]bool) {
	t.Helper()
	must(t, table.kernel.SweepSets())
	must(t, table.kernel.SweepSets())
	for port, open := range ports {
		answer, err := table.kernel.Ask(policy.TCP, netip.AddrPortFrom(shared, port), false)
		must(t, err)
		if answer.Verdict.Passes() != open || table.Opens(netip.AddrPortFrom(shared, port)) != open {
			t.Errorf("port %d gives %s", port, answer.Verdict)
		}
	}
}

func TestAnAddressOpensWhatItsNamesOpen(t *testing.T) {
	table, soon := newTable(t, "a.test", "b.test:22"), boottime.Now()+time.Minute
	must(t, table.Add("a.test", []netip.Addr{shared}, soon+time.Hour))
	must(t, table.Add("b.test", []netip.Addr{shared}, soon))
	wantOpen(t, table, map[uint16]bool{443: true, 22: true, 23: false})

	change(t, table, allowing(t, "a.test", "b.test:23"))
	wantOpen(t, table, map[uint16]bool{443: true, 22: false, 23: true})

	must(t, table.Expire(soon+time.Minute, InUse{{Addr: shared}: true}))
	wantOpen(t, table, map[uint16]bool{23: true})
	must(t, table.Expire(soon+time.Minute, InUse{{"a.test", shared}: true}))
	wantOpen(t, table, map[uint16]bool{443: true, 23: false})

	change(t, table, allowing(t))
	must(t, table.DropRefused())
	if left, err := table.kernel.Grants(); err != nil || left != nil {
		t.Errorf("the kernel still holds %v, %v", left, err)
	}
}

func TestAdoptedGrantsFollowTheNewPolicy(t *testing.T) {
	first := newTable(t, "*.a.test", "b.test:22")
	for _, name := range []string{"x.a.test", "b.test"} {
		must(t, first.Add(name, []netip.Addr{shared}, boottime.Now()+time.Hour))
	}
	kernel, err := loader.Open(t.Name())
	must(t, err)
	defer kernel.Close()
	second, err := Open(kernel)
	must(t, err)
	change(t, second, allowing(t, "*.a.test"))
	wantOpen(t, second, map[uint16]bool{443: true, 22: false})
}

func TestEvictionSparesWhatIsListedOrInUse(t *testing.T) {
	table, until := newTable(t, "listed.test", "*.wild.test"), boottime.Now()+time.Hour
	for i := -2; !table.IsCrowded(); i++ {
		name := fmt.Sprintf("n%d.wild.test", i)
		if i == -2 {
			name = "listed.test"
		}
		must(t, table.Add(name, []netip.Addr{shared}, until+time.Duration(i)))
	}
	must(t, table.Add("n1.wild.test", []netip.Addr{shared}, until)) // a lookup that needs no write
	must(t, table.Evict(InUse{{"n-1.wild.test", shared}: true}))
	for name, kept := range map[string]bool{"listed.test": true, "n-1.wild.test": true, "n0.wild.test": false, "n1.wild.test": true} {
		if _, found := table.grants[Key{name, shared}]; found != kept {
			t.Errorf("%s: kept is %t", name, found)
		}
	}
	if inKernel, err := table.kernel.Grants(); err != nil || len(inKernel) != table.Len()+1 || table.IsCrowded() {
		t.Errorf("the kernel holds %d grants and the table %d, %v", len(inKernel), table.Len(), err)
	}
}
