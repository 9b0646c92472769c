package dns

import (
	"net"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

func quickStagger(r *rig) { r.filter.timing.stagger = 20 * time.Millisecond }

func TestWrongRepliesAreIgnored(t *testing.T) {
	r := newRig(t)
	r.upstream.handle("a.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		for _, spoil := range []func(*miekg.Msg){
			func(m *miekg.Msg) { m.Id++ },
			func(m *miekg.Msg) { m.Response = false },
			func(m *miekg.Msg) { m.Opcode = miekg.OpcodeNotify },
			func(m *miekg.Msg) { m.Question = nil },
			func(m *miekg.Msg) { m.Question[0].Name = "b.test." },
			func(m *miekg.Msg) { m.Question[0].Qtype = miekg.TypeAAAA },
			func(m *miekg.Msg) { m.Question[0].Qclass = miekg.ClassCHAOS },
		} {
			m := replyTo(query, "@ 60 A 192.0.2.66")
			spoil(m)
			_ = w.WriteMsg(m)
		}
		whole := must(replyTo(query, "@ 60 A 192.0.2.66").Pack())
		_, _ = w.Write(whole[:len(whole)-1])
		_, _ = w.Write(whole[:3])
		elsewhere := must(net.Dial("udp", w.RemoteAddr().String()))
		_, _ = elsewhere.Write(whole)
		_ = elsewhere.Close()

		m := replyTo(query, "@ 60 A 192.0.2.1")
		m.Question[0].Name = "A.TEST."
		_ = w.WriteMsg(m)
	})
	r.expect("a.test", "NOERROR 192.0.2.1")
	equal(t, "grants", r.guard.granted.all(), []string{"a.test 192.0.2.1"})
}

func TestQuirkyServers(t *testing.T) {
	r := newRig(t)
	many := numbered("@ 60 A 192.0.2.%d", 100)
	r.upstream.handle("no-edns.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		m := replyTo(query, many...)
		if query.IsEdns0() != nil {
			m = new(miekg.Msg).SetRcodeFormatError(query)
		}
		_ = w.WriteMsg(m)
	})
	r.upstream.handle("oversized.test", func(w miekg.ResponseWriter, query *miekg.Msg) { _ = w.WriteMsg(replyTo(query, many...)) })
	r.upstream.handle("cut-anywhere.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		m := replyTo(query, many...)
		if m.Truncated = w.RemoteAddr().Network() == "udp"; m.Truncated {
			_, _ = w.Write(must(m.Pack())[:500])
			return
		}
		_ = w.WriteMsg(m)
	})
	for _, name := range []string{"no-edns.test", "oversized.test", "cut-anywhere.test"} {
		equal(t, "answers for "+name, len(r.dial("tcp").send(name).receive().Answer), len(many))
	}
}

func TestFailedServersAreSkippedAtOnce(t *testing.T) {
	r := newRig(t)
	broken, nobody := newUpstream(t, newAddress()), newAddress()
	r.upstream.set("*", "@ 0 A 192.0.2.1")
	for _, rcode := range []int{miekg.RcodeServerFailure, miekg.RcodeRefused, miekg.RcodeFormatError} {
		broken.handle("*", failing(rcode))
		r.useServers(nobody, broken.address)
		r.expect("a.test", "SERVFAIL")
		r.useServers(nobody, broken.address, r.upstream.address)
		r.expect("a.test", "NOERROR 192.0.2.1")
	}
	broken.handle("*", failing(miekg.RcodeNameError))
	r.expect("a.test", "NXDOMAIN")
}

func TestSilentServerIsOvertakenThenTrustedAgain(t *testing.T) {
	r := newRig(t, quickStagger)
	second := newUpstream(t, newAddress())
	r.useServers(r.upstream.address, second.address)
	r.upstream.handle("*", silent)
	second.set("*", "@ 0 A 192.0.2.2")
	r.expect("a.test", "NOERROR 192.0.2.2")
	first := r.filter.files.current.Load().servers[0]
	equal(t, "head start", r.filter.headStart(first, true), r.filter.timing.stagger/suspectDivisor)

	r.upstream.set("*", "@ 0 A 192.0.2.1")
	second.handle("*", silent)
	r.expect("a.test", "NOERROR 192.0.2.1")
	equal(t, "head start", r.filter.headStart(first, true), r.filter.timing.stagger)
}

func TestLostQueryIsSentAgain(t *testing.T) {
	r := newRig(t, quickStagger)
	var lost atomic.Bool
	r.upstream.handle("a.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		if lost.Swap(true) {
			answering("@ 60 A 192.0.2.1")(w, query)
		}
	})
	r.expect("a.test", "NOERROR 192.0.2.1")
}

func TestSlowServerIsStillHeard(t *testing.T) {
	r := newRig(t, quickStagger)
	handler, open := gated(t, "@ 60 A 192.0.2.1")
	r.upstream.handle("a.test", handler)
	c := r.dial("udp").send("a.test")
	r.awaitAsked(maxAttempts)
	open()
	c.expect("NOERROR 192.0.2.1")
}

func TestDeadServerGivesServfail(t *testing.T) {
	r := newRig(t, func(r *rig) { r.filter.timing.lookup = 50 * time.Millisecond })
	r.upstream.handle("*", silent)
	r.upstream.handle("silent-on-tcp.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		if w.RemoteAddr().Network() == "udp" {
			answering(numbered("@ 60 A 192.0.2.%d", 100)...)(w, query)
		}
	})
	r.expect("a.test", "SERVFAIL")
	r.expect("silent-on-tcp.test", "SERVFAIL")
}

func TestLinkLocalServer(t *testing.T) {
	r := newRig(t)
	for _, verb := range []string{"del", "add"} { // it is there already if the test is repeated
		out, err := exec.CommandContext(t.Context(), "ip", "address", verb, "fe80::77/64", "dev", "lo", "nodad").CombinedOutput()
		if err != nil && verb == "add" {
			t.Fatalf("%v: %s", err, out)
		}
	}
	eventually(t, "the address is usable", func() bool {
		conn, err := net.Dial("udp", "[fe80::77%lo]:53")
		return err == nil && conn.Close() == nil
	})
	newUpstream(t, "fe80::77%lo").set("a.test", "@ 60 A 192.0.2.1")
	r.useServers("fe80::77%lo")
	r.expect("a.test", "NOERROR 192.0.2.1")
}

func TestStuckLookupsStarveNothingElse(t *testing.T) {
	r := newRig(t)
	r.filter.listed.Store(newNameSet([]string{"listed.test"}))
	r.upstream.handle("*", silent)
	r.upstream.set("listed.test", "@ 0 A 192.0.2.1")
	r.upstream.set("cached.test", "@ 300 A 192.0.2.2")
	r.expect("cached.test", "NOERROR 192.0.2.2")

	flood := r.dial("udp")
	for _, name := range append(numbered("n%d.test", maxWorkers+maxQueued), slices.Repeat([]string{"n1.test"}, maxJoined)...) {
		flood.send(name, "cached.test").expect("NOERROR 192.0.2.2")
	}
	r.expect("one-more.test", "SERVFAIL")
	r.expect("n1.test", "SERVFAIL")
	r.expect("evil.example", "NXDOMAIN")
	r.expect("listed.test", "NOERROR 192.0.2.1")
	r.awaitAsked(maxWorkers + 2)
	equal(t, "upstream queries", r.upstream.queries.len(), maxWorkers+2)
}

func TestBurstWaitsItsTurn(t *testing.T) {
	r := newRig(t)
	handler, open := gated(t, "@ 60 A 192.0.2.1")
	r.upstream.handle("*", handler)
	var clients []client
	for _, name := range numbered("n%d.test", 3*maxWorkers) {
		clients = append(clients, r.dial("udp").send(name))
		r.awaitJudged(len(clients))
	}
	open()
	for _, c := range clients {
		c.expect("NOERROR 192.0.2.1")
	}
}
