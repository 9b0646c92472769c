//go:build stress

package stress

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// inGuest reports whether tests/beds/kernel started this program. Only there may it set the clock.
func inGuest() bool {
	self, _ := os.Executable()
	first, _ := os.ReadFile("/proc/1/cmdline")
	return self == "/bed/program" && string(first) == "sh\x00/main\x00"
}

func TestClockJumps(t *testing.T) {
	if inGuest() {
		jumpAbout(newGuest(t))
		return
	}
	bed, err := filepath.Abs("../beds/kernel")
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	boot := exec.Command(bed, "6.12", self, "-test.v", "-test.run=^"+t.Name()+"$")
	boot.Dir = t.TempDir()
	must(t, exec.Command("install", "-D", lab.Binary(), filepath.Join(boot.Dir, guestBinary)).Run())
	output, err := boot.CombinedOutput()
	t.Logf("the guest:\n%s", output)
	must(t, err)
	if !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatal("the guest did not run the test")
	}
}

func jumpAbout(g *guest) {
	t := g.t
	const decade = 10 * 365 * 24 * time.Hour
	stream, err := g.dial(guestListed, "listed.test")
	must(t, err)
	g.egressd("allow", guestHourly.String(), "--for", "1h")
	wantUnmoved := func() {
		t.Helper()
		must(t, echo(stream, []byte("still here"), lab.Patience))
		must(t, g.reach(guestListed, "listed.test"))
		must(t, g.reach(guestHourly, "any.test"))
		g.wantRefused(guestUnlisted)
	}

	for _, by := range []time.Duration{decade, -2 * decade} {
		g.jump(by)
		wantUnmoved()
		g.egressd("reload") // It drops whatever the daemon takes to have lapsed.
		wantUnmoved()
		g.lookUp(fmt.Sprintf("year%d.%s", time.Now().Year(), wildcard))
	}

	g.egressd("pause", "1h")
	g.jump(decade)
	must(t, g.reach(guestUnlisted, "unlisted.test"))

	// Going back must not stretch a short rule or a pause, even with no daemon.
	const brief = 4 * time.Second
	g.egressd("allow", guestBrief.String(), "--for", brief.String())
	g.egressd("pause", brief.String())
	g.jump(-decade)
	g.kill()
	time.Sleep(brief)
	g.wantRefused(guestBrief)
	wantUnmoved()

	g.jump(3 * decade)
	g.attach()
	g.wantRefused(guestBrief)
	wantUnmoved()

	if n := g.marked.Load(); n > 0 {
		t.Fatalf("LEAK: %d marked bytes", n)
	}
	must(t, visit(new(net.Dialer), "tcp", lab.At(guestUnlisted, echoPort), []byte(marker), lab.Patience))
	if g.marked.Load() == 0 {
		t.Fatal("the server missed the control")
	}
}
