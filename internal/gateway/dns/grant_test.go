package dns

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

// pauseGrants stops the next Grant, and tells when it has been reached.
func (r *rig) pauseGrants() (reached <-chan struct{}, resume func()) {
	arrived, gate := make(chan struct{}), make(chan struct{})
	r.guard.beforeGrant.Store(new(func() error {
		r.guard.beforeGrant.Store(nil)
		close(arrived)
		<-gate
		return nil
	}))
	resume = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(resume)
	return arrived, resume
}

func ttl(m *miekg.Msg) time.Duration { return time.Duration(m.Answer[0].Header().Ttl) * time.Second }

func TestGrantComesBeforeTheReply(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	reached, resume := r.pauseGrants()
	c := r.dial("udp").send("a.test")
	<-reached
	c.send("localhost").expect("NOERROR 127.0.0.1")
	resume()
	c.expect("NOERROR 192.0.2.1")
}

func TestFailedGrantGivesNoAddress(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	r.guard.beforeGrant.Store(new(func() error { return errMapFull }))
	r.expect("a.test", "SERVFAIL")
	r.guard.beforeGrant.Store(nil)
	r.expect("a.test", "NOERROR 192.0.2.1")
}

func TestRefusedAddressesAreRemoved(t *testing.T) {
	r := newRig(t)
	r.upstream.set("mixed.test", "@ 60 A 10.0.0.1", "@ 60 A 192.0.2.2", "@ 60 A 192.0.2.1", "@ 60 AAAA ::ffff:10.0.0.1")
	r.expect("mixed.test", "NOERROR 192.0.2.2 192.0.2.1")
	for range 2 {
		r.expectType("mixed.test", miekg.TypeAAAA, "NOERROR")
	}
	equal(t, "rulings, as an emptied answer is not cached", r.guard.judged.len(), 3)
}

func TestNewAddressEachTime(t *testing.T) {
	r := newRig(t)
	var last atomic.Int32
	r.upstream.handle("a.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		answering(fmt.Sprint("@ 0 A 192.0.2.", last.Add(1)))(w, query)
	})
	for _, addr := range numbered("192.0.2.%d", 20) {
		equal(t, "TTL", ttl(r.expect("a.test", "NOERROR "+addr)), 0)
		equal(t, "grants", r.guard.grants("a.test "+addr), 1)
	}
}

func TestOnlyTheChainCounts(t *testing.T) {
	r := newRig(t)
	r.upstream.handle("www.test", func(w miekg.ResponseWriter, query *miekg.Msg) {
		m := replyTo(query, "Edge.CDN.example. 200 A 192.0.2.1", "other.test. 60 A 192.0.2.66", "mid.example. 100 CNAME edge.cdn.example.",
			"@ 200 CNAME MID.example.", "@ 60 A 192.0.2.67", "off.example. 60 CNAME stray.example.", "edge.cdn.example. 60 CH A 192.0.2.68")
		m.Extra = replyTo(query, "edge.cdn.example. 60 A 192.0.2.69").Answer
		_ = w.WriteMsg(m)
	})
	m := r.expect("www.test", "NOERROR mid.example. edge.cdn.example. 192.0.2.1")
	if ttl(m) > 100*time.Second || len(m.Extra) > 0 {
		t.Errorf("reply:\n%v", m)
	}
	equal(t, "grants", r.guard.granted.all(), []string{"www.test 192.0.2.1"})
	r.expect("stray.example", "NXDOMAIN")
	equal(t, "asked", r.upstream.asked(), []string{"www.test."})

	r.upstream.set("loop.test", "@ 60 CNAME pool.example.", "pool.example. 60 CNAME loop.test.")
	r.expect("loop.test", "SERVFAIL")
}

func TestClientFollowsHops(t *testing.T) {
	r := newRig(t)
	r.upstream.set("www.test", "@ 60 CNAME mid.example.")
	r.upstream.set("mid.example", "@ 60 CNAME edge.example.")
	r.upstream.set("edge.example", "@ 60 A 192.0.2.1")
	r.expect("mid.example", "NXDOMAIN")
	r.expectType("www.test", miekg.TypeCNAME, "NOERROR mid.example.")
	r.expect("mid.example", "NOERROR edge.example.")
	r.expect("edge.example", "NOERROR 192.0.2.1")
	last := r.guard.judged.all()[3]
	equal(t, "ruled on", []string{last.Name, last.Hop}, []string{"www.test", "edge.example"})
	equal(t, "grants", r.guard.granted.all(), []string{"www.test 192.0.2.1"})
	r.expect("sub.edge.example", "NXDOMAIN")

	r.upstream.set("edge.example", "@ 300 A 192.0.2.1")
	r.skip(GrantGrace - 2*time.Minute)
	r.expect("edge.example", "NOERROR 192.0.2.1")
	r.skip(3 * time.Minute) // past the grant, but within the TTL
	r.expect("edge.example", "NXDOMAIN")
}

func TestHopIsGrantedToEveryNameThatLeadsToIt(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 CNAME edge.test.")
	r.upstream.set("edge.test", "@ 60 A 192.0.2.1")
	for _, name := range []string{"a.test", "b.test"} {
		r.expect(name, "NOERROR edge.test.")
		r.expect("edge.test", "NOERROR 192.0.2.1")
	}
	equal(t, "grants", slices.Compact(slices.Sorted(slices.Values(r.guard.granted.all()))),
		[]string{"a.test 192.0.2.1", "b.test 192.0.2.1", "edge.test 192.0.2.1"})
}

func TestHopEndsWithItsRule(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	r.upstream.set("a.test", "@ 60 CNAME listed.test.", "listed.test. 60 CNAME edge.example.")
	r.expect("a.test", "NOERROR listed.test. edge.example.")
	r.filter.Reset(nil)
	r.expect("edge.example", "NOERROR 192.0.2.1")

	r.guard.rule("a.test", Refuse)
	r.filter.Reset(nil)
	r.expect("edge.example", "NXDOMAIN")
	r.expect("listed.test", "NOERROR 192.0.2.1")
	equal(t, "asked", r.upstream.asked(), []string{"a.test.", "edge.example.", "listed.test."})
}

func TestTruncationBothWays(t *testing.T) {
	r := newRig(t)
	r.upstream.set("big.test", numbered("@ 60 A 192.0.2.%d", 200)...)
	r.expect("big.test", "NOERROR TC")
	equal(t, "grants", r.guard.granted.all(), numbered("big.test 192.0.2.%d", 200))
	equal(t, "over TCP", len(r.dial("tcp").send("big.test").receive().Answer), 200)
	equal(t, "upstream queries, one over each transport", r.upstream.queries.len(), 2)

	r.upstream.set("medium.test", numbered("@ 60 A 192.0.2.%d", 40)...)
	r.expect("medium.test", "NOERROR TC")
	const size = headerSize + len(".medium.test.") + typeClassSize + 40*16 + optSize
	for room, answers := range map[int]int{0: 0, size - 1: 0, size: 40, 65535: 40} {
		m := r.dial("udp").exchange(question("medium.test", miekg.TypeA).SetEdns0(uint16(room), false))
		equal(t, fmt.Sprint("answers in ", room, " bytes"), len(m.Answer), answers)
		equal(t, "truncated", m.Truncated, answers == 0)
	}
}

func TestHugeAnswerIsCutToWhatWasGranted(t *testing.T) {
	r := newRig(t)
	r.upstream.set("huge.test", numbered("@ 60 AAAA 2001:db8::%x", 2000)...)
	m := r.dial("tcp").exchange(question("huge.test", miekg.TypeAAAA))
	equal(t, "grants", r.guard.granted.len(), maxAddresses)
	const recordSize = 28
	equal(t, "answers", len(m.Answer), maxRecordBytes/recordSize)
}
