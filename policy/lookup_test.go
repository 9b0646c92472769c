package policy

import (
	"net/netip"
	"slices"
	"testing"
	"time"
)

func TestLookups(t *testing.T) {
	search := []string{".ns.svc.corp", ".svc.corp"}
	for _, c := range []struct {
		layers  string
		lookup  Lookup
		verdict Verdict
		isNoise bool
	}{
		{"allow=a.test", Lookup{Name: "a.test"}, Allow, false},
		{"allow=a.test", Lookup{Name: "b.test"}, Deny, false},
		{"allow=a.test", Lookup{Name: "a.test", Hop: "cdn.test"}, Allow, false},
		{"allow=a.test deny=cdn.test", Lookup{Name: "a.test", Hop: "cdn.test"}, Deny, true},
		{"allow=a.test", Lookup{Name: "_http._tcp.a.test", Service: true}, Allow, false},
		{"allow=a.test", Lookup{Name: "_http._tcp.a.test"}, Deny, false},
		{"allow=a.test", Lookup{Name: "_http._tcp.a.test", Service: true, Hop: "cdn.test"}, Deny, true},
		{"allow=a.test", Lookup{Name: "_data._tcp.a.test", Service: true}, Deny, false},
		{"allow=a.test deny=_http._tcp.a.test", Lookup{Name: "_http._tcp.a.test", Service: true}, Deny, false},
		{"mode=off deny=a.test", Lookup{Name: "_http._tcp.a.test", Service: true}, Deny, false},
		{"allow=a.test", Lookup{Name: "a.test.svc.corp", Bare: "a.test", Search: search}, Deny, true},
		{"allow=web.other.svc.corp", Lookup{Name: "web.other.ns.svc.corp", Bare: "web.other", Search: search}, Deny, true},
		{"allow=a.test", Lookup{Name: "b.test.svc.corp", Bare: "b.test", Search: search}, Deny, false},
		{"mode=watch", Lookup{Name: "example.com.svc.corp", Bare: "example.com"}, Deny, false},
		{"mode=watch", Lookup{Name: "db.svc.corp", Bare: "db"}, Ask, false},
		{"mode=audit", Lookup{Name: "desk", Hostname: "desk"}, Deny, true},
		{"", Lookup{Name: "4.3.2.1.in-addr.arpa"}, Deny, true},
		{"", Lookup{Name: "data.in-addr.arpa"}, Deny, false},
	} {
		if got, isNoise := policyOf(t, c.layers).DecideLookup(c.lookup); got.Verdict != c.verdict || isNoise != c.isNoise {
			t.Errorf("%s: %+v gets %v, noise %t", c.layers, c.lookup, got.Verdict, isNoise)
		}
	}
}

func TestListedStems(t *testing.T) {
	got := policyOf(t, "allow=*.a.test allow=db").ListedStems(Lookup{Name: "db.a.test.svc.corp"})
	if want := []string{"db", "db.a.test"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnAnswerLosesTheAddressesThatNothingCouldReach(t *testing.T) {
	public, private, floor := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("169.254.7.7")
	p, addrs := policyOf(t, "allow=a.test"), []netip.Addr{private, public, floor}
	if kept, withheld := p.FilterAnswer(Answer{Name: "a.test", Addrs: addrs, Asked: true}); !slices.Equal(kept, []netip.Addr{public}) || len(withheld) != 2 {
		t.Errorf("kept %v, withheld %v", kept, withheld)
	}
	if kept, _ := p.FilterAnswer(Answer{Name: "db", Addrs: addrs, Asked: true, Sibling: true}); !slices.Equal(kept, []netip.Addr{private}) {
		t.Errorf("a sibling keeps %v", kept)
	}
	if kept, _ := policyOf(t, "mode=off").FilterAnswer(Answer{Name: "a.test", Addrs: addrs}); kept != nil {
		t.Errorf("a name that nobody asked for keeps %v", kept)
	}
}

func TestEachDecisionGoesByTheClock(t *testing.T) {
	layer := layerOf(t, "allow=brief.test allow=192.0.2.1 allow=kept.test deny=denied.test")
	layer.Rules[AllowList][0].Until, layer.Rules[AllowList][1].Until = 20*time.Second, 30*time.Second
	p, err := New(layer)
	if err != nil {
		t.Fatal(err)
	}
	p = p.WithPause(10 * time.Second)
	for i, open := range [][]string{
		{"denied.test", "brief.test", "192.0.2.1", "kept.test"}, {"brief.test", "192.0.2.1", "kept.test"}, {"192.0.2.1", "kept.test"}, {"kept.test"},
	} {
		now := time.Duration(i) * 10 * time.Second
		for _, host := range []string{"denied.test", "brief.test", "192.0.2.1", "kept.test"} {
			target, _ := ParseTarget(host)
			got := p.At(now).Decide(target)
			if got.Verdict.Passes() != slices.Contains(open, host) || !got.HoldsAt(now) || got.HoldsAt(now+10*time.Second) != (i == 3) {
				t.Errorf("at %v, %s gets %v until %v", now, host, got.Verdict, got.Until)
			}
		}
	}
}
