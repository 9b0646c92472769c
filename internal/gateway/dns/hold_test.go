package dns

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestHeldQueryTakesTheLaterRuling(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	approve, refuse := r.guard.hold("yes.example"), r.guard.hold("no.example")
	udp, tcp := r.dial("udp").send("yes.example", "no.example"), r.dial("tcp").send("yes.example", "no.example")
	r.awaitJudged(4)
	equal(t, "asked while held", r.upstream.asked(), nil)
	refuse(Refuse)
	udp.expect("NXDOMAIN")
	tcp.expect("NXDOMAIN")
	approve(Resolve)
	udp.expect("NOERROR 192.0.2.1")
	tcp.expect("NOERROR 192.0.2.1")
	equal(t, "asked", slices.Compact(r.upstream.asked()), []string{"yes.example."})
}

func TestQueryCanBeHeldTwice(t *testing.T) {
	r := newRig(t)
	first := make(chan struct{})
	r.guard.rulings.Store("new.example", Ruling{Action: Hold, Wait: first})
	c := r.dial("udp").send("new.example")
	r.awaitJudged(1)
	answer := r.guard.hold("new.example")
	close(first)
	r.awaitJudged(2)
	answer(Refuse)
	c.expect("NXDOMAIN")
}

func TestHoldEndsWhenTheClientLeaves(t *testing.T) {
	r := newRig(t)
	r.guard.hold("new.example")
	c := r.dial("tcp").send(slices.Repeat([]string{"new.example"}, maxHeldOnStream+1)...)
	c.expect("SERVFAIL")
	equal(t, "held", r.filter.heldTCP.used.Load(), maxHeldOnStream)
	check(t, c.Close())
	eventually(t, "nothing is held", func() bool { return r.filter.heldTCP.used.Load() == 0 && r.openStreams() == 0 })
}

func TestHeldFloodStarvesNothing(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	answer := r.guard.hold("new.example")
	udp := r.dial("udp")
	var waiting []client
	for range maxHeld {
		udp.send("new.example", "localhost").expect("NOERROR 127.0.0.1")
		c := r.dial("tcp")
		c.send("new.example", "localhost").expect("NOERROR 127.0.0.1")
		waiting = append(waiting, c)
	}
	r.expect("new.example", "NOERROR TC")
	r.dial("tcp").send("new.example").expect("SERVFAIL")
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.dial("tcp").send("b.test").expect("NOERROR 192.0.2.1")
	answer(Refuse)
	for _, c := range waiting {
		c.expect("NXDOMAIN")
	}
}

// getent looks a name up with glibc, which sees only this resolv.conf in /etc.
// It asks for AAAA records first.
func (r *rig) getent(resolvConf, name string) *exec.Cmd {
	const script = `mount -t tmpfs none /etc; echo "$1" > /etc/resolv.conf; exec getent hosts "$2"`
	return exec.CommandContext(r.t.Context(), "unshare", "--mount", "sh", "-ec", script, "sh", "nameserver "+r.address+"\n"+resolvConf, name)
}

func TestGlibcWaitsOverTCPPastItsTimeout(t *testing.T) {
	const clientTimeout = 2 * time.Second
	r := newRig(t, func(r *rig) { r.filter.timing.hold, r.filter.timing.idle = 10*time.Millisecond, clientTimeout })
	r.upstream.set("new.example", "@ 60 AAAA 2001:db8::1")
	answer := r.guard.hold("new.example")
	var out strings.Builder
	cmd := r.getent("options timeout:2 attempts:1", "new.example.")
	cmd.Stdout = &out
	check(t, cmd.Start())
	eventually(t, "a query over TCP", func() bool {
		return slices.ContainsFunc(r.guard.judged.all(), func(q Query) bool { return q.TCP })
	})
	time.Sleep(clientTimeout + clientTimeout/4)
	answer(Resolve)
	check(t, cmd.Wait())
	equal(t, "address", strings.Fields(out.String())[0], "2001:db8::1")
}
