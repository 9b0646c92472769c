//go:build linux

package gateway

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/host/netns"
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

// emptyGuard has no rule. No traffic reaches these gateways, so they ask it nothing else.
type emptyGuard struct {
	Guard
	t *testing.T
}

func (emptyGuard) Policy() *policy.Policy {
	p, _ := policy.New()
	return p
}

func (g emptyGuard) Warn(err error) {
	if err != nil {
		g.t.Error(err)
	}
}

func newKernel(t *testing.T) *loader.Guard {
	kernel, err := loader.Create(t.Name())
	must(t, err)
	t.Cleanup(func() {
		kernel.Close()
		must(t, loader.Remove(t.Name()))
	})
	return kernel
}

const testTag = 0xe6000001

func newSet(t *testing.T, kernel *loader.Guard, inherited []*os.File) *Set {
	s, err := NewSet(Options{Guard: emptyGuard{t: t}, Kernel: kernel, Tag: testTag, Inherited: inherited})
	must(t, err)
	t.Cleanup(s.Close)
	s.ForgetAnswers()
	return s
}

// inNewNamespace returns a process that has a network namespace of its own.
func inNewNamespace(t *testing.T) int {
	cmd := exec.Command("unshare", "--net", "sh", "-c", "echo; exec sleep 600")
	ready, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	_, err = ready.Read(make([]byte, 1))
	must(t, err)
	return cmd.Process.Pid
}

func ports(t *testing.T, kernel *loader.Guard) map[uint64]uint16 {
	all, err := kernel.DaemonPorts()
	must(t, err)
	return all
}

func TestReleasedListenersKeepTheirPortsAndWhatWaitsInThem(t *testing.T) {
	kernel, pid := newKernel(t), inNewNamespace(t)
	first := newSet(t, kernel, nil)
	must(t, first.ServeHome())
	_, err := first.Serve(pid, netns.Isolated)
	must(t, err)
	before, home := ports(t, kernel), fmt.Sprint("127.0.0.1:", first.Home().listeners.port)

	listeners, err := first.Release(func(context.Context, control.Relayed) policy.Decision { return policy.Decision{} })
	must(t, err)
	for _, file := range listeners {
		if tag, isListener := TagOf(file); tag != testTag || !isListener {
			t.Errorf("a listener has the tag %#x", tag)
		}
	}
	waiting, err := net.Dial("tcp", home)
	must(t, err)
	defer waiting.Close()

	second := newSet(t, kernel, listeners)
	must(t, second.ServeHome())
	_, err = second.Serve(pid, netns.Isolated)
	must(t, err)
	if after := ports(t, kernel); len(after) != 2 || !maps.Equal(before, after) {
		t.Errorf("the ports were %v, and are %v", before, after)
	}
	if _, err := waiting.Read(make([]byte, 1)); err == nil { // the successor accepts it, and turns the stranger away
		t.Error("a stranger got an answer")
	}
}

func TestANamespaceThatIsLeftAndEnteredAtOnceIsServed(t *testing.T) {
	kernel, pid := newKernel(t), inNewNamespace(t)
	s := newSet(t, kernel, nil)
	for range 50 {
		left := make(chan error)
		go func() { left <- s.Follow(func() ([]int, error) { return nil, nil }) }()
		_, err := s.Serve(pid, netns.Isolated)
		must(t, err)
		must(t, <-left)
		if served, known := len(s.All()), len(ports(t, kernel)); served != known {
			t.Fatalf("%d namespaces are served, and the kernel knows of %d", served, known)
		}
	}
}

func TestEventsThatWaitForAStemAreBoundedAndNeverLost(t *testing.T) {
	s := newSet(t, newKernel(t), nil)
	must(t, s.ServeHome())
	var reported atomic.Int64
	suspended := 0
	for range 2 * maxSuspended {
		if s.expansion.explains(s.Home(), dns.Query{Type: 1}, 1, []string{"listed.test"}, func() { reported.Add(1) }) {
			suspended++
		}
	}
	if waiting := s.expansion.take(func(*suspendedEvent) bool { return true }); len(waiting) > maxSuspended || suspended < maxSuspended {
		t.Errorf("%d were suspended, and %d wait", suspended, len(waiting))
	}
	if reported.Store(0); !s.expansion.explains(s.Home(), dns.Query{Type: 1}, 1, []string{"listed.test"}, func() { reported.Add(1) }) {
		t.Fatal("there is no room again")
	}
	if s.expansion.flush(); reported.Load() == 0 {
		t.Error("an event was lost at the end")
	}
}
