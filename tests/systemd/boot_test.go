//go:build systemd

package systemd

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// A server that is up before anything else, and keeps the first line of each visitor.
const (
	witnessSocket = `[Unit]
DefaultDependencies=no
[Socket]
ListenStream=127.0.0.1:7000
Accept=yes
`
	witnessService = `[Unit]
DefaultDependencies=no
[Service]
StandardInput=socket
ExecStart=sh -c 'head -n 1 >>/run/visitors'
`
	// visitor starts as early as its slice lets it.
	visitor = `[Unit]
DefaultDependencies=no
Requires=witness.socket
After=witness.socket
[Service]
Slice=%[1]s
Type=oneshot
RemainAfterExit=yes
ExecStart=-sh -c 'echo %[1]s | busybox nc 127.0.0.1 7000'
[Install]
WantedBy=sysinit.target
`
)

// Only a real kernel boots with bpffs and every controller. It is also the oldest one supported.
func TestBoot(t *testing.T) {
	// broken.slice's daemon never starts, machine.slice comes before basic.target, and open.slice is the control.
	visited := []string{"agent.slice", "broken.slice", "machine.slice", "open.slice"}
	inBed(t, func(s *system) {
		if !exists(policyFile) {
			s.prepareBoot(visited)
			s.sh("systemctl start %s; systemctl reboot", service)
			time.Sleep(lab.Patience)
			t.Fatal("the system did not reboot")
		}
		for _, slice := range visited {
			s.Eventually("the visitor in "+slice, func() bool { return s.property("visit-"+slice+".service", "ActiveState") == "active" })
		}
		if got := strings.Fields(s.sh("cat /run/visitors").OK().Stdout); !slices.Equal(got, []string{"open.slice"}) {
			t.Errorf("the server saw %q during the boot, want only open.slice", got)
		}
		s.sh("! journalctl --boot | grep 'ordering cycle'").OK()
		s.sh("egressd status --cgroup agent.slice; egressd status --cgroup machine.slice").OK()

		// Before Linux 6.7, only the sandbox keeps nss-resolve from asking resolved.
		s.addMember()
		s.requireGuarded(s.asAgent)
	}, "--kernel", "6.1")
}

func (s *system) prepareBoot(visited []string) {
	const units = "/etc/systemd/system/"
	s.install()
	s.Write(policyFile, listedOnly)
	s.Write(units+"witness.socket", witnessSocket)
	s.Write(units+"witness@.service", witnessService)
	s.Write(units+"egressd@broken.slice.service.d/fail.conf", "[Service]\nExecStartPre=false\nRestart=no\n")
	enable := service + " egressd@broken.slice.service egressd@machine.slice.service"
	for _, slice := range visited {
		s.Write(units+"visit-"+slice+".service", fmt.Sprintf(visitor, slice))
		enable += " visit-" + slice + ".service"
	}
	s.sh("systemctl enable %s", enable).OK()
}
