//go:build systemd

package systemd

import (
	"strings"
	"testing"
)

func TestAMemberNeedsNoPassword(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.addMember()
		s.requireGuarded(s.asAgent)
		s.login("dev", `mkdir work; cd work; API_KEY='a b' egressd run --cgroup agent.slice -- sh -c '
			echo "$(id -un) in $PWD with $API_KEY at $HOME"
			cat /proc/self/cgroup /proc/self/status
			exit 42'`).Exits(42).Says("dev in /home/dev/work with a b at /home/dev", "0::/agent.slice/",
			"CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
		s.asAgent("egressd run --cgroup agent.slice -- " + get("listed.test")).OK()
		s.login("dev", "egressd status; egressd tail --since 1h --no-follow").OK().Says("secret")

		s.sh("useradd --create-home guest").OK()
		s.login("guest", "egressd run --cgroup agent.slice -- touch ran").Fails()
		if exists("/home/guest/ran") {
			t.Error("someone outside the group got in")
		}
	})
}

func TestTheSudoRuleGrantsNothingElse(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.addMember()
		s.sh("visudo --check --strict; systemctl start egressd@other.slice.service").OK()
		s.Write("/etc/open.toml", `mode = "off"`)
		const mark = "touch /tmp/ran"
		for _, arguments := range []string{
			mark,
			"egressd run -- " + mark,
			"egressd run --cgroup other.slice -- " + mark,
			"egressd run --user root --cgroup agent.slice -- " + mark,
			"egressd run --cgroup agent.slice --user root -- " + mark,
			"egressd run --cgroup agent.slice --policy /etc/open.toml -- " + mark,
			"egressd run --cgroup agent.slice --allow unlisted.test -- " + mark,
			"SUDO_UID=0 SUDO_USER=root egressd run --cgroup agent.slice -- " + mark,
			"--preserve-env egressd run --cgroup agent.slice -- " + mark,
			"--user nobody egressd run --cgroup agent.slice -- " + mark,
			// sudo compares the arguments joined by spaces, so it lets these by, and egressd must refuse them.
			"egressd run --cgroup 'agent.slice -- x' -- " + mark,
			"egressd run --cgroup 'agent.slice -- x' --cgroup agent.slice --user root -- " + mark,
			"egressd run --cgroup 'agent.slice -- x' --cgroup other.slice -- " + mark,
			"egressd run --cgroup 'agent.slice -- x' --cgroup '' --policy /etc/open.toml -- " + mark,
			"egressd 'run --cgroup agent.slice -- x' detach --cgroup agent.slice",
			"egressd run '--cgroup agent.slice -- x' -- " + mark,
			"egressd detach --cgroup agent.slice",
			"egressd allow unlisted.test --cgroup agent.slice",
			"egressd off --cgroup agent.slice",
		} {
			if result := s.login("dev", "sudo --non-interactive "+arguments); result.Status == 0 || exists("/tmp/ran") {
				t.Errorf("sudo %s: status %d, %s", arguments, result.Status, result.Stderr)
				s.sh("rm -f /tmp/ran").OK()
			}
		}
		for _, command := range []string{"detach", "off", "pause 1h", "allow unlisted.test", "allow --for 1h unlisted.test"} {
			s.login("dev", "egressd "+command+" --cgroup agent.slice").Fails()
		}
		s.sh("! ls /sys/fs/cgroup | grep -e ' -- '").OK()
		s.requireGuarded(s.asAgent)

		// What follows "--" is a command, and the caller's claim to be someone else counts for nothing.
		s.login("dev", "sudo -n egressd run --cgroup agent.slice -- --user root id").Exits(127)
		s.login("dev", "SUDO_UID=0 SUDO_USER=root sudo -n egressd run --cgroup agent.slice -- "+mark).OK()
		if owner := strings.TrimSpace(s.sh("stat -c %%U:%%G /tmp/ran").OK().Stdout); owner != "dev:dev" {
			t.Errorf("the command ran as %s", owner)
		}
		s.asAgent("sudo -n egressd run --cgroup agent.slice -- true").Fails()
	})
}
