package dns

import (
	"testing"

	miekg "github.com/miekg/dns"
)

// awaitRenewal skips ahead until there have been n of a grant.
func (r *rig) awaitRenewal(grant string, n int) {
	r.t.Helper()
	eventually(r.t, "a renewal of "+grant, func() bool {
		r.skip(renewEvery)
		return r.guard.grants(grant) >= n
	})
}

func TestHostsAreKeptGranted(t *testing.T) {
	r := newRig(t)
	r.write("hosts", "192.0.2.1 a.test evil.example\n")
	r.filter.Reset(nil)
	equal(t, "grants when Reset returns", r.guard.granted.all(), []string{"a.test 192.0.2.1"})
	r.skip(renewEvery)
	r.awaitGrants("a.test 192.0.2.1", 2)
	r.write("hosts", "2001:db8::2 b.test\n")
	r.awaitGrants("b.test 2001:db8::2", 1)

	r.guard.beforeGrant.Store(new(func() error { return errMapFull }))
	r.filter.Reset(nil)
	r.guard.beforeGrant.Store(nil)
	r.skip(firstRetry)
	r.awaitGrants("b.test 2001:db8::2", 2)
	equal(t, "rulings", r.guard.judged.all(), nil)
}

func TestNamesAreResolvedAheadAndKept(t *testing.T) {
	r := newRig(t)
	r.write("hosts", "192.0.2.7 pinned.test\n")
	r.upstream.set("a.test", "@ 60 A 192.0.2.1", "@ 60 AAAA 2001:db8::1")
	r.filter.Reset([]string{"pinned.test", "localhost", "not a name", "a.test"})
	r.awaitGrants("a.test 2001:db8::1", 1)
	equal(t, "grants", r.guard.grants("a.test 192.0.2.1"), 1)
	equal(t, "asked", r.upstream.asked(), []string{"a.test.", "a.test."})
	equal(t, "rulings", r.guard.judged.all(), nil)

	r.guard.rule("a.test", Refuse)
	r.expect("a.test", "NXDOMAIN")
	r.guard.rule("a.test", Resolve)

	vpn := newUpstream(t, newAddress())
	vpn.set("a.test", "@ 60 A 192.0.2.2")
	r.useServers(vpn.address)
	r.awaitGrants("a.test 192.0.2.2", 1)
	r.awaitRenewal("a.test 192.0.2.2", 2)
}

func TestNameThatFailsAtStartRecovers(t *testing.T) {
	r := newRig(t)
	r.upstream.handle("late.test", failing(miekg.RcodeServerFailure))
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	r.filter.Reset([]string{"late.test", "a.test"})
	r.awaitGrants("a.test 192.0.2.1", 1)
	r.awaitAsked(4)
	r.upstream.set("late.test", "@ 60 A 192.0.2.2")
	r.awaitRenewal("late.test 192.0.2.2", 1)
}

func TestRetriesBackOff(t *testing.T) {
	var n aheadName
	var waits []float64
	for _, resolved := range []bool{false, false, true, false, false, false, false, false, false, false, false, false} {
		n.schedule(nil, resolved, 0)
		waits = append(waits, n.due.Seconds())
	}
	equal(t, "waits", waits, []float64{2, 4, 300, 2, 4, 8, 16, 32, 64, 128, 256, 300})
}

func TestDeadNamesAheadDelayNothing(t *testing.T) {
	r := newRig(t)
	r.upstream.handle("*", silent)
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	names := append(numbered("n%d.test", 2*maxAhead), "a.test")
	equal(t, "names ahead", len(aheadNames(names)), maxAhead)
	r.filter.Reset(names)
	r.awaitAsked(aheadWorkers)
	r.expect("a.test", "NOERROR 192.0.2.1")
	equal(t, "upstream queries", r.upstream.queries.len(), aheadWorkers+1)
	r.filter.Reset([]string{"a.test"})
	r.awaitGrants("a.test 192.0.2.1", 2)
}
