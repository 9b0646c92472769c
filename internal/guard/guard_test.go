//go:build linux

package guard

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start guards a cgroup that is named after the test, with these rules as --allow flags.
func start(t *testing.T, allow ...string) *Guard {
	t.Helper()
	o := Options{Sources: config.Sources{Allow: allow}, Hub: event.NewHub(), NoHistory: true}
	var err error
	o.Group, err = cgroup.Ensure(t.Name())
	must(t, err)
	o.Loaded, err = config.Load(o.Sources)
	must(t, err)
	g, err := New(o, noProcess{})
	must(t, err)
	pinned, err := registry.Pin(o.Group, loader.Create)
	must(t, err)
	must(t, pinned.Claim.Close())
	must(t, g.Start(pinned.Kernel, nil))
	t.Cleanup(func() {
		g.Close()
		o.Hub.Close()
		must(t, registry.Detach(pinned.Entry))
	})
	return g
}

// wantOpen requires that the kernel and the daemon's policy both give an address that verdict.
func wantOpen(t *testing.T, g *Guard, address string, open bool) {
	t.Helper()
	to := netip.AddrPortFrom(netip.MustParseAddr(address), 7)
	kernel, err := g.kernel.Ask(policy.TCP, to, false)
	must(t, err)
	daemon := g.Policy().Decide(policy.Target{Proto: policy.TCP, Addr: to.Addr(), Port: to.Port()})
	if kernel.Verdict.Passes() != open || daemon.Verdict.Passes() != open {
		t.Errorf("%s: the kernel says %v and the daemon %v, want open: %t", address, kernel.Verdict, daemon.Verdict, open)
	}
}

func TestAChangeIsWholeOrNothing(t *testing.T) {
	g := start(t)
	if _, err := g.AllowFor([]string{"192.0.2.1", "169.254.7.7"}, time.Hour, "test"); !errors.Is(err, policy.ErrFloor) {
		t.Fatalf("got %v", err)
	}
	wantOpen(t, g, "192.0.2.1", false)
	reply, err := g.AllowFor([]string{"192.0.2.1", "192.0.2.2"}, time.Hour, "test")
	if must(t, err); len(reply.Lines) != 2 || reply.Revision == 0 {
		t.Errorf("the reply is %+v", reply)
	}
	wantOpen(t, g, "192.0.2.1", true)
	wantOpen(t, g, "192.0.2.2", true)
}

func TestAnEditSaysWhatItForgotAndCanBeUndone(t *testing.T) {
	g := start(t, "192.0.2.1")
	_, err := g.AllowFor([]string{"192.0.2.2"}, time.Hour, "test")
	must(t, err)
	reply, err := g.Reload(control.Request{Edits: &control.Edits{Forget: []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}}})
	if must(t, err); !slices.Equal(reply.Forgotten, []string{"192.0.2.1", "192.0.2.2"}) {
		t.Errorf("it forgot %q", reply.Forgotten)
	}
	wantOpen(t, g, "192.0.2.1", false)
	wantOpen(t, g, "192.0.2.2", false)

	_, err = g.Reload(control.Request{Undo: reply.Revision})
	must(t, err)
	wantOpen(t, g, "192.0.2.1", true)
	wantOpen(t, g, "192.0.2.2", true)
}

func TestADeadlineAndTheStatusNeedNoLock(t *testing.T) {
	g := start(t)
	_, err := g.Pause(50*time.Millisecond, "test")
	must(t, err)
	g.changing.Lock()
	defer g.changing.Unlock()
	for deadline := time.Now().Add(lab.Patience); g.Policy().Paused() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	wantOpen(t, g, "192.0.2.1", false)
	if _, err := g.Status(); err != nil {
		t.Error(err)
	}
}

func TestAChoreThatNeverEndsDelaysNoChange(t *testing.T) {
	g := start(t)
	stuck := make(chan struct{})
	defer close(stuck)
	g.chores.revoke.wait()
	g.chores.revoke.do = func() { <-stuck }
	for _, address := range []string{"192.0.2.1", "192.0.2.2"} {
		_, err := g.AllowFor([]string{address}, time.Hour, "test")
		must(t, err)
		wantOpen(t, g, address, true)
	}
}

func TestAClosedGuardTakesNoChange(t *testing.T) {
	g := start(t)
	g.Close()
	if _, err := g.Pause(time.Hour, "test"); !errors.Is(err, errEnding) {
		t.Errorf("got %v", err)
	}
}

func TestTheStateFileOfTheFirstReleaseIsRead(t *testing.T) {
	g := start(t)
	must(t, os.WriteFile(g.entry.StateFile(), []byte(`[{"rule":"brief.example","until_since_boot_ns":5},{"rule":"169.254.7.7"}]`), 0o600))
	saved, err := readSaved(g.entry)
	if rules := saved.rules(); err != nil || len(rules) != 1 || rules[0].String() != "brief.example" || rules[0].Until != 5 {
		t.Errorf("got %v, %v", rules, err)
	}
}

func TestTheStateFileNeverShrinks(t *testing.T) {
	g := start(t)
	_, err := g.AllowFor([]string{strings.Repeat("long.", 40) + "example"}, time.Hour, "test")
	must(t, err)
	before, _ := os.ReadFile(g.entry.StateFile())
	_, err = g.Reload(control.Request{Edits: &control.Edits{Forget: []string{strings.Repeat("long.", 40) + "example"}}})
	must(t, err)
	after, _ := os.ReadFile(g.entry.StateFile())
	if saved, err := readSaved(g.entry); err != nil || len(saved.Temporary) > 0 || len(after) != len(before) {
		t.Errorf("%q became %q: %v", before, after, err)
	}
}
