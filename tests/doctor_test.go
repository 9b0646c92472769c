package tests

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

type doctorFinding struct{ Subject, Check, Level, Message, Fix string }

// doctorFindings returns the findings about a subject, by check.
func doctorFindings(t *testing.T, result lab.Result, subject string) map[string]doctorFinding {
	t.Helper()
	var report struct{ Findings []doctorFinding }
	must(t, json.Unmarshal([]byte(result.Stdout), &report))
	found := map[string]doctorFinding{}
	for _, finding := range report.Findings {
		if strings.HasPrefix(finding.Subject, subject) {
			found[finding.Check] = finding
		}
	}
	return found
}

func wantLevel(t *testing.T, findings map[string]doctorFinding, level string, checks ...string) {
	t.Helper()
	for _, check := range checks {
		if findings[check].Level != level {
			t.Errorf("%s: got %+v, want %s", check, findings[check], level)
		}
	}
}

func TestDoctorProvesGuardsAndContactsNothing(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach(`mode = "off"`)
	wire := l.World.Capture()
	result := l.Egressd("doctor", "--json").OK()

	wantLevel(t, doctorFindings(t, result, "a trial guard"), "ok", "listed", "name", "no-name", "unlisted", "port", "udp")
	live := doctorFindings(t, result, guard.Name)
	wantLevel(t, live, "ok", "hooks", "floor", "local-tcp", "local-udp", "dns")
	wantLevel(t, live, "warn", "mode")
	for _, packet := range wire.Packets() {
		if !packet.To.IsMulticast() && !packet.To.IsLinkLocalUnicast() { // the link's own chatter
			t.Errorf("a packet went to %v", packet.To)
		}
	}
	l.Egressd("status").OK() // which would need --cgroup if the trial guard were still there
	if suggested := l.Egressd("suggest").OK().Stdout; strings.Contains(suggested, "localhost") {
		t.Errorf("suggest has learnt from the probes:\n%s", suggested)
	}
}

func TestDoctorNamesWhatIsOpenWithTheFix(t *testing.T) {
	l := lab.New(t)
	docker, err := net.Listen("unix", "/run/docker.sock")
	must(t, err)
	defer docker.Close()
	guard := l.Attach("strict = false\n" + list("deny", "unix:/run/docker.sock"))
	guard.Daemon.Await("/run/docker.sock")
	guard.Start("sleep", "600") // as root, with every capability

	live := doctorFindings(t, l.Egressd("doctor", "--json").Exits(1), guard.Name)
	wantLevel(t, live, "warn", "local-tcp", "local-udp", "unix-sockets")
	wantLevel(t, live, "fail", "raw-sockets")
	if sockets := live["unix-sockets"]; !strings.Contains(sockets.Message, "/run/docker.sock") || !strings.Contains(sockets.Fix, "egressd run") {
		t.Errorf("got %+v", sockets)
	}
}

func TestDoctorFailsABrokenGuard(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	guard.Daemon.Stop(syscall.SIGKILL)
	live := doctorFindings(t, l.Egressd("doctor", "--json").Exits(1), guard.Name)
	wantLevel(t, live, "fail", "daemon")
	wantLevel(t, live, "ok", "local-tcp")

	pins, err := filepath.Glob("/sys/fs/bpf/egressd/*/link_egress")
	must(t, err)
	must(t, os.Remove(pins[0]))
	l.Egressd("doctor").Exits(1).Says("not on the cgroup: egress", "egressd attach")
}

func TestDoctorAndStatusGiveTheLevelAndAStaleFile(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	guard.Control("status", "--json").OK().Says(`"enforcement":"cgroup-only"`)
	l.Write(guard.File, list("deny", "later.test"))
	result := l.Egressd("doctor", "--json").Says("the level is cgroup-only", lab.CgroupOnlyFile+" exists")
	wantLevel(t, doctorFindings(t, result, guard.Name), "warn", "level", "stale")
}
