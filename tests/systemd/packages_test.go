//go:build systemd

package systemd

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// oldVersion is what `make test-systemd` calls the package that is upgraded.
const oldVersion = "0~old"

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

// streams holds a download open over each scheme, and tries an unlisted host, until /tmp/upgraded appears.
// It succeeds if both downloads are still growing then.
const streams = `
	for scheme in https http; do
		curl -sSN $scheme://listed.test/stream >$scheme & eval $scheme=$!
		until [ -s $scheme ]; do sleep 0.01; done
	done
	echo streaming
	until [ -e /tmp/upgraded ]; do busybox nc %s 80 -e true; getent ahosts unlisted.test; done 2>/dev/null
	for scheme in https http; do
		eval pid=\$$scheme
		lines=$(wc -l <$scheme)
		until [ $(wc -l <$scheme) -gt $((lines + 20)) ]; do kill -0 $pid || exit; sleep 0.01; done
	done`

func TestUpgradeUnderTraffic(t *testing.T) {
	for format, manager := range managers {
		t.Run(format, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.sh("%s %s", manager.install, s.packageFile("old", format)).OK()
				s.enable(listedOnly)
				s.addMember()
				s.daemonVersion().Says(oldVersion)
				agent := s.startAgent(fmt.Sprintf(streams, s.unlisted.V4))
				agent.Await("streaming")

				s.sh("%s %s; touch /tmp/upgraded", manager.install, s.packageFile("new", format)).OK()
				agent.Wait().OK()
				if s.reached(s.unlisted.V4) || s.World.DNS.Asked("unlisted.test") {
					t.Error("something leaked during the upgrade")
				}
				s.daemonVersion().Says(s.sh("egressd version").OK().Stdout)
				s.sh("systemctl is-enabled %s; systemctl reload %[1]s", service).OK()
				s.requireGuarded(s.asAgent)

				s.sh("systemctl stop %s", service).OK()
				if state := s.property(service, "ActiveState"); state != "inactive" {
					t.Errorf("an upgraded service is %s once stopped", state)
				}
			})
		})
	}
}

func TestAnUpgradeSparesADaemonWhosePolicyNoLongerLoads(t *testing.T) {
	inBed(t, func(s *system) {
		deb := managers["deb"]
		s.sh("%s %s", deb.install, s.packageFile("old", "deb")).OK()
		s.enable(listedOnly)
		s.Write(policyFile, "alow = []")
		s.sh("%s %s", deb.install, s.packageFile("new", "deb")).OK().Says("alow", "egressd upgrade")
		s.daemonVersion().Says(oldVersion)
		s.requireGuarded(s.slice("agent.slice"))

		s.Write(policyFile, listedOnly)
		s.sh("egressd upgrade").OK()
		s.daemonVersion().Says(s.sh("egressd version").OK().Stdout)
		s.requireGuarded(s.slice("agent.slice"))
	})
}

// daemonVersion asks the binary of the service's newest process.
func (s *system) daemonVersion() lab.Result {
	s.t.Helper()
	return s.sh("/proc/$(pgrep --newest --cgroup /system.slice/%s)/exe version", service).OK()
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

// As while an image is being built.
func TestThePackageWithNoSystemdRunning(t *testing.T) {
	inBed(t, func(s *system) {
		s.Outside.Run("unshare", "--mount", "sh", "-ec", fmt.Sprintf(`mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /sys
			dpkg --install --no-triggers %s; getent group egressd; systemctl enable %s
			dpkg --purge --no-triggers egressd`, s.packageFile("new", "deb"), service)).OK()
		s.sh("! find /etc /var/log /var/lib -maxdepth 2 -not -path /etc/egressd -not -name cgroup-only | grep egressd").OK()
	})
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
