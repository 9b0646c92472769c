//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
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

func allowing(t *testing.T, name string) []policy.Layer {
	var layer policy.Layer
	must(t, layer.Add(policy.AllowList, name, policy.Source{File: "test"}))
	return []policy.Layer{layer}
}

func optionsFor(t *testing.T, cgroupName, allowed string) guard.Options {
	group, err := cgroup.Ensure(cgroupName)
	must(t, err)
	hub := event.NewHub()
	t.Cleanup(hub.Close)
	return guard.Options{Group: group, Supplied: true, Loaded: config.Loaded{Layers: allowing(t, allowed)}, Hub: hub, NoHistory: true}
}

func newDaemon(t *testing.T) *Daemon {
	d := New(nil)
	t.Cleanup(d.Close)
	return d
}

func TestOneProcessHoldsManyGuards(t *testing.T) {
	l := lab.New(t)
	d := newDaemon(t)
	const count = 6
	served, problems := make([]*Served, count), make([]error, count)
	var adding sync.WaitGroup
	for i := range count {
		l.World.Site(fmt.Sprintf("site%d.test", i))
		o := optionsFor(t, l.Cgroup(fmt.Sprint("agent", i)).Name, fmt.Sprintf("site%d.test", i))
		adding.Go(func() { served[i], problems[i] = d.Add(o) })
	}
	adding.Wait()
	must(t, errors.Join(problems...))
	fetch := func(agent, site int) lab.Result {
		return l.Cgroup(fmt.Sprint("agent", agent)).Run("curl", "--silent", "--fail", fmt.Sprintf("http://site%d.test", site))
	}
	for i := range count {
		fetch(i, (i+1)%count).Fails()
		if l.World.Saw(fmt.Sprintf("site%d.test", (i+1)%count)) != (i == count-1) {
			t.Errorf("guard %d reached its neighbour's site", i)
		}
		fetch(i, i).OK()
	}

	must(t, served[0].Guard().Replace(allowing(t, "site1.test"), "test"))
	fetch(0, 1).OK()
	fetch(0, 0).Fails()
	must(t, d.Remove("agent1"))
	must(t, registry.Detach(registry.Entry{Name: "agent2"}))
	if ending := served[2].Ending(); ending != Detached || len(d.Guards()) != count-2 || len(registry.List()) != count-2 {
		t.Errorf("the ending is %v, with %d guards left", ending, len(d.Guards()))
	}
	fetch(3, 3).OK()
	fetch(3, 4).Fails()
}

func TestAGuardIsTakenOverOnlyOnPurpose(t *testing.T) {
	l := lab.New(t)
	l.World.Site("old.test", "new.test")
	agent := l.Cgroup("agent")
	first, err := newDaemon(t).Add(optionsFor(t, agent.Name, "old.test"))
	must(t, err)

	second, next := newDaemon(t), optionsFor(t, agent.Name, "new.test")
	if _, err := second.Add(next); !errors.Is(err, registry.ErrHasDaemon) {
		t.Fatalf("got %v", err)
	}
	agent.Run("curl", "--silent", "--fail", "http://old.test").OK()

	next.TakeOver = true
	taken, err := second.Add(next)
	if must(t, err); first.Ending() != HandedOver || !taken.Guard().Adopted {
		t.Errorf("the first daemon's ending is %v", first.Ending())
	}
	agent.Run("curl", "--silent", "--fail", "http://new.test").OK()
	agent.Run("curl", "--silent", "--fail", "http://old.test").Fails()
	reply, err := control.Call(taken.Guard().Entry(), control.Request{Op: control.OpStatus})
	if err != nil || !reply.Status.Enforcing || reply.PID != os.Getpid() {
		t.Errorf("the status is %+v, %v", reply, err)
	}
}
