package policy

import (
	"net/netip"
	"testing"
)

func TestRelayedRequests(t *testing.T) {
	direct := Connection{To: netip.MustParseAddrPort("192.0.2.1:80"), Granted: true}
	lapsed := Connection{To: direct.To}
	proxy := Connection{To: netip.MustParseAddrPort("192.0.2.9:3128"), Proxy: true}
	for _, c := range []struct {
		layers  string
		on      Connection
		host    string
		port    uint16
		verdict Verdict
		reason  Reason
	}{
		{"allow=a.test", direct, "A.Test.", 80, Allow, ReasonAllow},
		{"allow=a.test", direct, "b.test", 80, Deny, ReasonName},
		{"allow=a.test", direct, "a..test", 80, Deny, ReasonName},
		{"allow=a.test", lapsed, "a.test", 80, Deny, ReasonUnlisted},
		{"allow=a.test mode=watch", direct, "b.test", 80, Deny, ReasonName},
		{"mode=off deny=b.test", direct, "b.test", 80, Deny, ReasonDeny},
		{"proxy=192.0.2.9:3128 allow=a.test", proxy, "a.test", 80, Allow, ReasonAllow},
		{"proxy=192.0.2.9:3128 mode=watch", proxy, "b.test", 80, Ask, ReasonUnlisted},
		{"proxy=192.0.2.9:3128 mode=off", proxy, "192.0.2.9", 3128, Deny, ReasonName},
		{"proxy=192.0.2.9:3128 mode=audit", proxy, "0xa9fea9fe", 80, Deny, ReasonFloor},
	} {
		if got := policyOf(t, c.layers).DecideRelayed(c.on, c.on.Target(HTTP, c.host, c.port)); got.Verdict != c.verdict || got.Reason != c.reason {
			t.Errorf("%s: %s gets %v (%v)", c.layers, c.host, got.Verdict, got.Reason)
		}
	}
	audit := policyOf(t, "proxy=192.0.2.9:3128 mode=audit")
	if toProxy, inTunnel := audit.DecideUnreadable(proxy, 3128), audit.DecideUnreadable(proxy, 443); toProxy.Verdict != Deny || inTunnel.Verdict != Audit {
		t.Errorf("unreadable bytes get %v for the proxy and %v in a tunnel", toProxy.Verdict, inTunnel.Verdict)
	}
}
