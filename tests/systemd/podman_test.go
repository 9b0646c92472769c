//go:build systemd

package systemd

import (
	"fmt"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestAPod(t *testing.T) {
	inBed(t, func(s *system) {
		e := s.startEngine("podman")
		e.setUp(listedOnly)
		network := e.addNetwork()
		e.start("store", network, "sleep 600")
		e.sh("podman pod create --name pod --cgroup-parent=agent.slice --infra-image box --infra-command 'sleep 600' %s %s", borrowUsr, network).OK()
		e.sh("podman run --detach --pod pod --name app box sleep 600").OK()
		app := func(script string) lab.Result { return e.sh("podman exec app sh -ec %s", quote(script)) }
		e.requireGuarded(app)
		app("getent ahostsv4 store").OK()
	})
}

// A user's manager has an agent.slice of its own, which the service does not guard.
func TestRootlessPodman(t *testing.T) {
	inBed(t, func(s *system) {
		const slice = "/user.slice/user-1000.slice/user@1000.service/agent.slice"
		s.startEngine("podman")
		s.install()
		s.addMember()
		s.sh("chmod 666 /dev/net/tun").OK() // as udev would
		s.login("dev", "podman import /tmp/box.tar box; systemctl --user start agent.slice").OK()
		run := func(script string) lab.Result {
			t.Helper()
			return s.login("dev", fmt.Sprintf("podman run --rm %s %s box sh -ec %s", borrowUsr, guarded, quote(script)))
		}
		run(get("unlisted.test")).OK()
		s.Outside.Start("egressd", "attach", "--cgroup", slice, "--allow", "listed.test").Await("guarding")
		s.requireGuarded(run)
	})
}
