//go:build stress

package stress

import (
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

func (s *scene) remakeCgroup() {
	s.t.Helper()
	s.guard.Destroy()
	s.guard.Cgroup = s.Cgroup(guarded)
}

func (s *scene) trespassOnce() {
	for _, attempt := range s.trespasses(s.guard.Cgroup) {
		attempt()
	}
}

// This is the order that the systemd units keep: the seal runs before anything enters the slice.
func TestCgroupRemadeAndSealed(t *testing.T) {
	s := newScene(t)
	s.attach(lab.Binary())
	hooks := len(s.status().Hooks)
	for round := range size(50, 4) {
		withDaemon := round%2 == 0
		if !withDaemon {
			s.stopAll(s.guard.Daemon)
		}
		s.remakeCgroup()
		s.guard.Control("attach", "--seal").OK()
		s.trespassOnce()
		if !withDaemon {
			s.attach(lab.Binary())
		}
		s.wantListedHostsWork()
		s.wantOneProgramAHook(hooks)
	}
	s.finish()
}

// With no seal, the new cgroup is open until the daemon has attached to it. This measures for how
// long, and shows that nothing gets out afterwards, even on a connection from that time.
func TestCgroupRemadeWithNoSeal(t *testing.T) {
	s := newScene(t)
	s.attach(lab.Binary())
	hooks, bystander := len(s.status().Hooks), s.World.Site("bystander.test").V4
	var windows []time.Duration
	early := 0
	for range size(50, 4) {
		s.remakeCgroup()
		made := time.Now()
		conn, err := s.guard.Dial("tcp", lab.At(bystander, echoPort))
		probe := s.guard.ListenPacket("udp4", ":0")
		for err := error(nil); !errors.Is(err, syscall.EPERM); time.Sleep(time.Millisecond) {
			if _, err = probe.WriteTo(nil, &net.UDPAddr{IP: bystander.AsSlice(), Port: streamPort}); time.Since(made) > lab.Patience {
				t.Fatal("the new cgroup stays unguarded")
			}
		}
		windows = append(windows, time.Since(made))

		s.Eventually("every hook", func() bool { return s.guard.Control("status").Status == 0 })
		if err == nil {
			early++
			if err := echo(conn, []byte(marker), lab.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("a connection from before the guard was not cut: %v", err)
			}
		}
		s.trespassOnce()
		s.wantListedHostsWork()
		s.wantOneProgramAHook(hooks)
	}
	slices.Sort(windows)
	t.Logf("unguarded for %v at least, %v at the median and %v at most; a new process got a connection out in %d of %d rounds",
		windows[0], windows[len(windows)/2], windows[len(windows)-1], early, len(windows))
	s.finish()
}
