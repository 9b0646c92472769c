//go:build systemd

package systemd

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestEnablingTheServiceIsTheWholeSetUp(t *testing.T) {
	inBed(t, func(s *system) {
		s.install()
		s.sh("systemctl enable --now %s; egressd status", service).OK()
		s.requireRefused(s.slice("agent.slice"))

		s.sh("egressd allow listed.test").OK()
		s.requireGuarded(s.slice("agent.slice"))
		s.inSlice("agent.slice", "curl -sf http://listed.test/").OK().Says("hello from listed.test")
		s.sh("cat %s", policyFile).Says("listed.test", "# Where agents may connect")
		s.sh("systemd-analyze verify agent.slice %s egressd-seal@agent.slice.service 2>&1 | { ! grep .; }", service).OK()
		s.Eventually("a denial in the journal", func() bool { return s.sh("journalctl --unit %s | grep secret", service).Status == 0 })
	})
}

func TestReload(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp("")
		pid := s.property(service, "MainPID")
		s.Write(policyFile, listedOnly)
		s.sh("systemctl reload %s", service).OK()
		s.requireGuarded(s.slice("agent.slice"))

		s.Write(policyFile, `allow = ["*.com"]`)
		s.sh("systemctl reload %s", service).Fails()
		s.requireGuarded(s.slice("agent.slice"))
		if now := s.property(service, "MainPID"); now != pid {
			t.Errorf("the daemon was %s and is now %s", pid, now)
		}
	})
}

func TestTheGuardOutlivesItsService(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.sh("systemctl stop %s", service).OK()
		if state := s.property(service, "ActiveState"); state != "inactive" {
			t.Errorf("a stopped service is %s", state)
		}
		s.sh("egressd status").Exits(1)
		s.requireRefused(s.slice("agent.slice"))

		s.sh("systemctl start %s", service).OK()
		s.requireGuarded(s.slice("agent.slice"))

		s.sh("systemctl kill --signal=KILL %s", service).OK()
		s.requireRefused(s.slice("agent.slice"))
		s.Eventually("a restart", func() bool { return s.property(service, "NRestarts") == "1" })
		s.awaitReady("agent.slice")
		s.requireGuarded(s.slice("agent.slice"))
	})
}

func TestDetachEndsTheService(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.sh("egressd detach --cgroup agent.slice").OK()
		s.Eventually("the service to end", func() bool { return s.property(service, "ActiveState") == "inactive" })
		s.inSlice("agent.slice", get("unlisted.test")).OK()
		s.sh("systemctl start %s", service).OK()
		s.requireGuarded(s.slice("agent.slice"))
	})
}

func TestTheSliceIsSealedWithNoDaemon(t *testing.T) {
	inBed(t, func(s *system) {
		s.install()
		s.requireRefused(s.slice("agent.slice"))
		s.Write(policyFile, "alow = []")
		s.sh("systemctl enable --now %s", service).Fails()
		s.sh("systemctl stop %s", service).OK()
		s.requireRefused(s.slice("agent.slice"))
	})
}

// prober is a service that tries an unlisted address as soon as it starts.
type prober struct {
	*system
	starts int
}

func (s *system) newProber(slice string) *prober {
	s.t.Helper()
	s.Write("/etc/systemd/system/prober.service", fmt.Sprintf(`[Unit]
StartLimitIntervalSec=0
[Service]
Slice=%s
Type=oneshot
RemainAfterExit=yes
ExecStart=-busybox nc %s 80 -e true
ExecStart=sh -c 'stat -c %%%%i /sys/fs/cgroup$$(sed -n s/^0:://p /proc/self/cgroup)/.. >>/run/probes'
`, slice, s.unlisted.V4))
	s.sh("systemctl daemon-reload").OK()
	return &prober{system: s}
}

// after runs a command and starts the prober, which must then be in a new cgroup and reach nothing.
func (p *prober) after(command string) {
	p.t.Helper()
	p.sh("%s; systemctl start prober", command).OK()
	p.starts++
	cgroups := strings.Fields(p.sh("sort -u /run/probes").OK().Stdout)
	if len(cgroups) != p.starts {
		p.t.Fatalf("after %q the prober has run in cgroups %q, want %d different ones", command, cgroups, p.starts)
	}
	if p.reached(p.unlisted.V4) {
		p.t.Fatalf("the slice ran unguarded after %q", command)
	}
}

// control shows that the prober gets through once the guard is gone.
func (p *prober) control(detach string) {
	p.t.Helper()
	p.sh("%s; systemctl restart prober", detach).OK()
	p.Eventually("the unguarded prober's connection", func() bool { return p.reached(p.unlisted.V4) })
}

func TestRestartingTheSlice(t *testing.T) {
	for slice, parent := range map[string]string{"agent.slice": "agent.slice", "ai-agents.slice": "ai.slice"} {
		t.Run(slice, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.install()
				s.Write(policyFile, listedOnly)
				p := s.newProber(slice)
				p.after("systemctl enable --now egressd@" + slice + ".service")
				for range 3 {
					p.after("systemctl restart " + slice)
					p.after("systemctl stop " + parent)
				}
				s.awaitReady(slice)
				s.requireGuarded(s.slice(slice))

				s.sh("systemctl stop %s", slice).OK()
				s.awaitReady(slice) // with nothing to ask for it

				s.sh("systemctl stop egressd@%s.service", slice).OK()
				p.after("systemctl restart " + slice)
				p.after("systemctl stop " + parent + "; systemctl daemon-reload")
				p.control("egressd detach --cgroup " + slice)
			})
		})
	}
}

func TestAttachByHandWithstandsARestartOfItsSlice(t *testing.T) {
	for _, how := range []string{"installed", "unpacked"} {
		t.Run(how, func(t *testing.T) {
			inBed(t, func(s *system) {
				binary := "egressd"
				if how == "installed" {
					s.install()
				} else {
					binary = lab.Home + "/usr/bin/egressd"
					s.sh("dpkg --extract %s .; cp %s /usr/local/bin", s.packageFile("new", "deb"), binary).OK()
				}
				p := s.newProber("hand.slice")
				daemon := s.Outside.Start(binary, "attach", "--cgroup", "hand.slice", "--allow", "listed.test")
				daemon.Await("guarding")
				// systemd must not depend on a file that the agent could replace.
				_ = os.RemoveAll(lab.Home + "/usr")

				p.after("true")
				p.after("systemctl restart hand.slice")
				p.after("systemctl stop hand.slice")
				s.awaitReady("hand.slice")
				s.requireGuarded(s.slice("hand.slice"))

				daemon.Stop(syscall.SIGTERM)
				p.after("systemctl restart hand.slice")

				s.sh("systemd-run --unit=bystander --slice=hand.slice sleep 600; egressd detach --cgroup hand.slice").OK()
				s.sh("systemctl is-active bystander").OK()
				s.sh("test ! -e /var/lib/egressd; ! ls /run/systemd/system | grep hand.slice").OK()
				p.control("systemctl restart hand.slice")
			})
		})
	}
}
