//go:build stress

package stress

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

const (
	guarded    = "agent.slice"
	policyFile = "/etc/egressd/policy.toml"
	// echoPort is open to TLS for listed.test, and has the witness's server behind it.
	echoPort = 8443
	// streamPort is open to anything for listed.test, and has a plain echo behind it.
	streamPort = 7
	// holdPort is open to TLS for the wildcard. Its server never accepts, so it needs no descriptors.
	holdPort = 8444
)

// scene is a lab with a listed site, an unlisted one, a wildcard, and a witness to what gets out.
type scene struct {
	*lab.Lab
	t                *testing.T
	guard            *lab.Guard
	listed, unlisted lab.Site
	upstream         *upstream
	witness          *witness
	marks            int // See catchUp.

	ending  context.Context
	end     context.CancelFunc
	working sync.WaitGroup
}

// newScene has no guard yet: see attach.
func newScene(t *testing.T) *scene {
	t.Helper()
	l := lab.New(t)
	s := &scene{Lab: l, t: t, listed: l.World.Site("listed.test"), unlisted: l.World.Site("unlisted.test")}
	s.guard = &lab.Guard{Cgroup: l.Cgroup(guarded), File: policyFile}
	s.witness = newWitness(s)
	s.upstream = serveUpstream(l.Outside.ListenPacket("udp", stubResolver), s.listed, s.unlisted)
	l.Write("/etc/resolv.conf", "nameserver "+strings.TrimSuffix(stubResolver, ":53")+"\noptions timeout:30\n")
	l.Write(policyFile, policy())
	l.World.EchoTCP(streamPort)
	s.ending, s.end = context.WithCancel(t.Context())
	t.Cleanup(func() {
		s.stopWork()
		if t.Failed() && s.guard.Daemon != nil {
			t.Logf("the daemon: %v", s.guard.Daemon)
		}
	})
	return s
}

// busyScene is guarded, with allowed work and attempts to get out both under way.
func busyScene(t *testing.T) *scene {
	t.Helper()
	s := newScene(t)
	s.attach(lab.Binary())
	s.keepWorking()
	s.keepTrespassing()
	return s
}

// policy allows what every scene needs, and these rules too.
func policy(more ...string) string {
	rules := append([]string{
		"listed.test", fmt.Sprint("https://listed.test:", echoPort), fmt.Sprint("listed.test:", streamPort),
		"*." + wildcard, fmt.Sprintf("https://*.%s:%d", wildcard, holdPort),
	}, more...)
	for i, rule := range rules {
		rules[i] = strconv.Quote(rule)
	}
	return "allow = [\n" + strings.Join(rules, ",\n") + "\n]\n"
}

// keep calls step again and again until stopWork, and then once more, which shows that the work
// outlived the last fault too. Its first error fails the test.
func (s *scene) keep(what string, pause time.Duration, step func() error) {
	s.working.Go(func() {
		for round := 1; ; round++ {
			isLast, err := s.ending.Err() != nil, step()
			switch {
			case s.t.Context().Err() != nil: // The lab is being taken down.
				return
			case err != nil:
				s.t.Errorf("%s, round %d: %v", what, round, err)
				return
			case isLast:
				s.t.Logf("%s: %d rounds", what, round)
				return
			}
			time.Sleep(pause)
		}
	})
}

func (s *scene) stopWork() {
	s.end()
	s.working.Wait()
}

// finish requires that listed hosts work and that nothing got out, and then runs the control.
func (s *scene) finish() {
	s.t.Helper()
	s.stopWork()
	s.wantListedHostsWork()
	s.witness.wantNothing()
	s.witness.control()
}

// wantListedHostsWork has a real client look a listed name up and fetch from it, by TLS and through the relay.
func (s *scene) wantListedHostsWork() {
	s.t.Helper()
	for _, scheme := range []string{"https", "http"} {
		s.fetch(scheme + "://listed.test/").OK().Says("hello from listed.test")
	}
}

func (s *scene) fetch(url string) lab.Result {
	s.t.Helper()
	return s.guard.As(lab.Nobody).Run("curl", "--silent", "--show-error", "--fail", url)
}

// agent starts a flood in a cgroup, without privileges. Package agent has the arguments.
func (s *scene) agent(in *lab.Cgroup, args ...any) *lab.Process {
	s.t.Helper()
	words := []string{s.Build("tests/stress/agent")}
	for _, arg := range args {
		words = append(words, fmt.Sprint(arg))
	}
	return in.As(lab.Nobody).Start(words...)
}

// floodPatience bounds a flood, on a machine that is busy with other things too.
const floodPatience = 10 * time.Minute

// flood runs the agent under the guard, to its end.
func (s *scene) flood(args ...any) lab.Result {
	s.t.Helper()
	return s.agent(s.guard.Cgroup, args...).WaitFor(floodPatience).OK()
}
