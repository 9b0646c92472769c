//go:build systemd

package systemd

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// buildLimit allows for a cold build cache.
const buildLimit = 8 * time.Minute

// managers has each package format's commands. Debian's rpm has no record of /bin/sh.
var managers = map[string]struct{ install, remove string }{
	"deb": {"dpkg --install --no-triggers", "dpkg --remove --no-triggers"},
	"rpm": {"rpm --upgrade --nodeps", "rpm --erase"},
}

func TestPackageContents(t *testing.T) {
	inBed(t, func(s *system) {
		s.install()
		s.sh("egressd version").OK().Says("egressd ", "linux/amd64")
		s.sh("egressd check --strict %s", policyFile).OK()
		s.sh("man egressd").OK().Says("egressd-attach", policyFile)
		s.sh("man egressd-run").OK().Says("--cgroup")
		s.sh(`for page in /usr/share/man/man1/egressd*; do man --warnings -l "$page" 2>&1 >/dev/null; done | { ! grep .; }`).OK()
		s.Outside.Run("bash", "-c", `. /usr/share/bash-completion/bash_completion; _completion_loader egressd
			COMP_WORDS=(egressd att) COMP_CWORD=1 COMP_LINE='egressd att' COMP_POINT=11
			__start_egressd 2>/dev/null; echo "${COMPREPLY[@]}"`).OK().Says("attach")
		s.sh("test -s /usr/share/zsh/vendor-completions/_egressd; test -s /usr/share/fish/vendor_completions.d/egressd.fish").OK()
		s.sh("! dpkg --contents %s | grep -Ev '^(l|.....-..-).* root/root '", s.packageFile("new", "deb")).OK()
		s.sh("! systemctl list-units --all 'egressd*' | grep egressd").OK()
	})
}

func TestUpgradeUnderTraffic(t *testing.T) {
	for format, manager := range managers {
		t.Run(format, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.sh("%s %s", manager.install, s.packageFile("old", format)).OK()
				s.enable(listedOnly)
				s.addMember()
				before := s.property(service, "MainPID")
				agent := s.Outside.Start("runuser", "--login", "dev", "--command", "egressd run --cgroup agent.slice -- sh -c "+quote(fmt.Sprintf(`
					curl -sSN https://listed.test/stream >tls & tls=$!
					until [ -s tls ]; do sleep 0.01; done; echo streaming
					until [ -e /tmp/upgraded ]; do busybox nc %s 80 -e true; getent ahosts unlisted.test; done 2>/dev/null
					lines=$(wc -l <tls)
					while kill -0 $tls && [ $(wc -l <tls) -lt $((lines + 20)) ]; do sleep 0.01; done
					kill $tls`, s.unlisted.V4)))
				agent.Await("streaming")

				s.sh("%s %s; touch /tmp/upgraded", manager.install, s.packageFile("new", format)).OK()
				agent.Wait().OK()
				if s.reached(s.unlisted.V4) || s.World.DNS.Asked("unlisted.test") {
					t.Error("something leaked during the upgrade")
				}
				after := s.property(service, "MainPID")
				if version := s.sh("/proc/%s/exe version", after).OK().Stdout; after == before || strings.Contains(version, "0~old") {
					t.Errorf("the daemon was %s, and is %s at %s", before, after, version)
				}
				s.sh("systemctl is-enabled %s", service).OK()
				s.requireGuarded(s.asAgent)
			})
		})
	}
}

func TestRemoval(t *testing.T) {
	for format, manager := range managers {
		t.Run(format, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.sh("%s %s", manager.install, s.packageFile("new", format)).OK()
				s.enable(listedOnly)
				s.sh("systemctl enable --now egressd@other.slice.service").OK()
				byHand := s.Outside.Start("egressd", "attach", "--cgroup", "hand.slice")
				byHand.Await("guarding")
				s.requireRemoval(manager.remove+" egressd", "agent.slice", "other.slice", "hand.slice")
				byHand.Wait().OK()
				s.sh("grep listed.test %s*", policyFile).OK()

				s.sh("%s %s; systemctl restart agent.slice", manager.install, s.packageFile("new", format)).OK()
				s.requireRefused(s.slice("agent.slice"))
			})
		})
	}
}

// requireRemoval shows that a command lifts the guards, spares their processes and leaves nothing behind.
func (s *system) requireRemoval(command string, guarded ...string) {
	s.t.Helper()
	for _, slice := range guarded {
		s.requireRefused(s.slice(slice))
		s.sh("systemd-run --unit=in-%s.service --slice=%[1]s sleep 600", slice).OK()
	}
	s.sh("%s", command).OK()
	for _, slice := range guarded {
		s.sh("systemctl is-active in-%s.service", slice).OK()
		s.inSlice(slice, get("unlisted.test")).OK()
		s.sh("systemctl restart %s", slice).OK()
		s.inSlice(slice, get("unlisted.test")).OK()
	}
	s.sh(`! { find /sys/fs/bpf -type f; find /etc/systemd /etc/sudoers.d /run/systemd/system /usr/local /usr/bin /usr/lib/systemd /usr/share -name '*egressd*'
		systemctl list-units --plain --no-legend 'egressd*'; } | grep egressd`).OK()
}

func TestMakeInstallFromAFreshClone(t *testing.T) {
	var options []string
	if !inside() {
		// The bed borrows this machine's Go, and has no C compiler.
		output, err := exec.Command("sh", "-ec", `go env GOROOT GOMODCACHE GOCACHE; git rev-parse --path-format=absolute --git-common-dir`).Output()
		if err != nil {
			t.Fatal(err)
		}
		for i, dir := range strings.Split(strings.TrimSpace(string(output)), "\n") {
			options = append(options, "--mount", dir+":"+[]string{"/usr/local/go", "/root/go/pkg/mod", "/root/.cache/go-build", "/srv/egressd.git"}[i])
		}
	}
	inBed(t, func(s *system) {
		s.sh("command -v clang || command -v cc").Fails()
		s.sh("git config --system safe.directory '*'; git clone --quiet file:///srv/egressd.git /root/egressd").OK()
		s.Outside.With("HOME=/root", "GOPROXY=off").Start("make", "-C", "/root/egressd", "GO=/usr/local/go/bin/go").WaitFor(buildLimit).OK()
		s.sh("make -C /root/egressd install PREFIX=/tmp/prefix").Fails().Says("can write to /tmp")
		// As under sudo, with no Go on the PATH.
		s.sh("make -C /root/egressd install; man egressd-run").OK()
		s.enable(listedOnly)
		s.addMember()
		s.requireGuarded(s.asAgent)
		s.sh("make -C /root/egressd install; grep listed.test %s", policyFile).OK()
		s.requireRemoval("make -C /root/egressd uninstall", "agent.slice")
	}, options...)
}
