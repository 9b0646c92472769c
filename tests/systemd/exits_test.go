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
