//go:build systemd

package systemd

import (
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestServicesDoNoWorkForTheAgent(t *testing.T) {
	for name, c := range map[string]struct{ command, socket string }{
		"user manager": {"systemd-run --user --wait --pipe --quiet " + get("unlisted.test"), "/run/user/1000/bus"},
		"docker":       {"docker run --rm " + borrowUsr + " box " + get("unlisted.test"), "/var/run/docker.sock"},
	} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.setUp(listedOnly)
				s.addMember()
				s.startEngine("docker")
				s.sh("usermod --append --groups docker dev").OK()

				s.asAgent(c.command).Fails()
				s.awaitEvent(lab.Event{Verdict: "deny", Reason: "unix-socket", Proto: "unix", Host: c.socket, UID: 1000})
				s.inSlice("agent.slice", "XDG_RUNTIME_DIR=/run/user/1000 setpriv --reuid dev --regid dev --init-groups "+c.command).Fails()
				if s.World.DNS.Asked("unlisted.test") || s.World.Saw("unlisted.test") {
					t.Fatal("the service did the work")
				}
				s.login("dev", c.command).OK().Says("hello from unlisted.test")
			})
		})
	}
}

func TestAnExemptDockerSocket(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(`exempt = ["unix:/run/docker.sock"]`)
		s.addMember()
		s.startEngine("docker")
		s.sh("usermod --append --groups docker dev").OK()
		s.asAgent("docker images").OK().Says("box")
	})
}

func TestDoctorUnderTheService(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.addMember()
		s.startAgent("echo up; sleep 600").Await("up")
		s.sh("egressd doctor").OK().Says("agent.slice")
	})
}

// No namespace contains the machine-wide hooks, so this boots a guest, as Ubuntu would: without BPF LSM.
func TestOrdinaryWorkUnderMachineWideHooks(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.addMember()
		s.sh("systemd-run --quiet --wait --slice=agent.slice --unit=work -p User=dev -p Type=notify -p NotifyAccess=all sh -ec 'systemd-notify --ready; echo by-stdout; logger by-syslog'").OK()
		s.sh("systemd-run --quiet --wait --slice=agent.slice -p DynamicUser=yes -p PrivateTmp=yes id").OK()
		s.sh("journalctl --sync; journalctl --output=cat").Says("by-stdout", "by-syslog")
		s.asAgent("strace -o /dev/null true; unshare -Urpf true; " + get("listed.test")).OK()

		s.Outside.Start("systemctl", "start", "docker").WaitFor(5 * lab.Patience).OK() // the processor is emulated
		docker := s.startEngine("docker")
		ask := "curl -sSf --unix-socket /run//docker.sock http://docker/_ping"
		s.inSlice("agent.slice", ask).Fails()
		s.sh("%s", ask).OK()
		s.awaitEvent(lab.Event{Verdict: "deny", Reason: "unix-socket", Host: "/run/docker.sock"})

		// Docker grants NET_RAW.
		arping := "busybox arping -c 1 -w 20 -I eth0 172.17.0.1"
		docker.start("plain", "--cgroup-parent=agent.slice", "sleep 600")(get("listed.test")+"; "+arping).Fails().Says("hello from", "not supported")
		docker.fresh("")(arping).OK()
		docker.fresh("--cgroup-parent=agent.slice --cap-add=NET_ADMIN")("echo ran").Fails()
		s.awaitEvent(lab.Event{Verdict: "deny", Reason: "capability", Host: "NET_ADMIN"})

		podman := s.startEngine("podman")
		podman.fresh("--cgroup-parent=agent.slice")(get("listed.test")).OK()

		const usersSlice = "/user.slice/user-1000.slice/user@1000.service/agent.slice"
		s.sh("chmod 666 /dev/net/tun").OK()
		s.login("dev", "podman import /tmp/box.tar box; systemctl --user start agent.slice").OK()
		s.Outside.Start("egressd", "attach", "--cgroup", usersSlice, "--allow", "listed.test").Await("guarding")
		s.login("dev", "podman run --rm --cgroup-parent=agent.slice "+borrowUsr+" box "+get("listed.test")).OK()
		s.sh("egressd status --json --cgroup agent.slice").OK().Says("fmod_ret")
	}, "--kernel", "6.12", "--append", "egressd.machine-hooks preempt=voluntary lsm=landlock,lockdown,yama,integrity")
}
