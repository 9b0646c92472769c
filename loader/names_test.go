package loader

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

var testNames = []string{"a.test", "x.a.test", "y.x.a.test", "b1.test", "xa.test", "other.example"}

// drawNamePolicy has more rules for names than drawPolicy, and inspects some.
func drawNamePolicy(t *rapid.T) *policy.Policy {
	layer := drawLayer(t, 6)
	layer.Inspect = &policy.Setting[bool]{Value: rapid.IntRange(0, 5).Draw(t, "inspect") == 0}
	for range rapid.IntRange(0, 6).Draw(t, "name rules") {
		host := rapid.SampledFrom([]string{"a.test", "x.a.test", "*.test", "*.a.test", "+.a.test", "b*.test", "other.example"}).Draw(t, "host")
		form := rapid.SampledFrom([]string{"H", "H", "H:443", "H:8000-8100", "tcp://H:443", "https://H:8000", "GET https://H/docs"}).Draw(t, "form")
		list := rapid.SampledFrom([]policy.List{policy.AllowList, policy.AllowList, policy.DenyList, policy.DenyList, policy.ExemptList}).Draw(t, "list")
		_ = layer.Add(list, strings.Replace(form, "H", host, 1), policy.Source{}) // some are not valid in their list
	}
	p, err := policy.New(layer)
	must(t, err)
	if rapid.IntRange(0, 9).Draw(t, "pause") == 0 {
		return p.WithPause(boottime.Now() + time.Hour)
	}
	return p
}

// sharedAddress is an address that some names have resolved to, under a policy.
type sharedAddress struct {
	policy *policy.Policy
	at     netip.AddrPort
	names  []string
}

func (s sharedAddress) decide(proto policy.Proto, name string) policy.Decision {
	return s.policy.Decide(policy.Target{Proto: proto, Host: name, Addr: s.at.Addr(), Port: s.at.Port()})
}

// access is what a name's own rules say of the port.
func (s sharedAddress) access(name string) policy.Access {
	return s.policy.NameSpans(name).At(policy.TCP, s.at.Port())
}

func (s sharedAddress) anyName(has func(policy.Access) bool) bool {
	return slices.ContainsFunc(s.names, func(name string) bool { return has(s.access(name)) })
}

func (s sharedAddress) isInspected() bool {
	return s.anyName(func(a policy.Access) bool { return a.Inspect })
}

// isOpenToAll is the manual's exception: one tenant's tcp:// rule or exemption opens the address.
func (s sharedAddress) isOpenToAll() bool {
	return s.anyName(func(a policy.Access) bool { return a.Any > 0 || a.Exempt > 0 })
}

func (s sharedAddress) isShutToAll() bool {
	return len(s.names) > 0 && !s.anyName(func(a policy.Access) bool { return !a.Deny })
}

// openSocket is a direct connection that has shown this much.
func openSocket(shown bpf.GuardShown, name string) *SocketState {
	return &SocketState{bpf.GuardSocketState{Shown: uint8(shown), Named: toGrantKey(name, netip.IPv6Unspecified())}}
}

func TestTheKernelAgreesWithPolicyOnHellos(t *testing.T) {
	seeded(t)
	guard, _ := newGuard(t)
	seen := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		p := drawNamePolicy(t)
		must(t, guard.Apply(p, p.PauseUntil(), Daemon{}))
		for range 15 {
			addr := netip.MustParseAddr("203.0.113.1")
			if rapid.IntRange(0, 2).Draw(t, "other address") == 0 {
				addr = drawAddr(t)
			}
			s := sharedAddress{
				policy: p, at: netip.AddrPortFrom(addr, rapid.SampledFrom([]uint16{443, 443, 443, 8000, 8100, 22}).Draw(t, "port")),
				names: rapid.SliceOfNDistinct(rapid.SampledFrom(testNames), 0, 3, rapid.ID).Draw(t, "looked up"),
			}
			func() {
				defer grant(t, guard, p, addr, s.names...)()
				s.compareConnects(t, guard)
				s.compareNameless(t, guard)
				for _, name := range testNames {
					seen[s.compareHello(t, guard, name)]++
				}
			}()
		}
	})
	for _, kind := range []string{"denied", "denied unseen", "inspected", "inspected unseen", "passes", "refused"} {
		if seen[kind] == 0 {
			t.Errorf("no hello was %s: %v", kind, seen)
		}
	}
}

// compareConnects requires that whatever policy lets a granted name reach can connect, through the
// daemon if any name there is inspected.
func (s sharedAddress) compareConnects(t *rapid.T, guard *Guard) {
	got, err := guard.Ask(policy.TCP, s.at, false)
	must(t, err)
	for _, name := range s.names {
		if s.decide(policy.TLS, name).Verdict.Passes() && !got.Verdict.Passes() {
			t.Fatalf("%v: %s cannot connect: %+v", s.at, name, got)
		}
	}
	datagram, err := guard.Ask(policy.UDP, s.at, false)
	must(t, err)
	if s.isInspected() && (got.Verdict.Passes() && !got.Relayed || datagram.Verdict.Passes()) {
		t.Fatalf("%v is inspected, but connect gives %+v and a datagram %+v", s.at, got, datagram)
	}
}

// compareNameless requires that no rule for a name opens the port to TLS that shows none.
func (s sharedAddress) compareNameless(t *rapid.T, guard *Guard) {
	for _, shown := range []bpf.GuardShown{bpf.GuardShownSHOWN_UNREADABLE, bpf.GuardShownSHOWN_CHANGEABLE, bpf.GuardShownSHOWN_MISSED} {
		got, err := guard.AskAgain(SocketID{Peer: s.at}, openSocket(shown, ""))
		must(t, err)
		open := s.decide(policy.TLS, "").Verdict.Passes() || s.isOpenToAll() && shown != bpf.GuardShownSHOWN_MISSED
		if got.Verdict.Passes() && (!open || s.isInspected()) {
			t.Fatalf("%v: a socket that showed %d gets %+v", s.at, shown, got)
		}
	}
}

// compareHello asks about a direct connection that shows name, and returns the kind of case it was.
func (s sharedAddress) compareHello(t *rapid.T, guard *Guard, name string) (kind string) {
	got, err := guard.AskAgain(SocketID{Peer: s.at}, openSocket(bpf.GuardShownSHOWN_NAME, name))
	must(t, err)
	want, unseen := s.decide(policy.TLS, name), ""
	own := want
	if !slices.Contains(s.names, name) { // its rules can refuse, but they open nothing at this address
		want, unseen = s.decide(policy.TLS, ""), " unseen"
	}
	agrees := got.Verdict.Passes() == want.Verdict.Passes()
	switch {
	case own.Step < policy.StepPrivate && own.Verdict == policy.Deny:
		kind, agrees = "denied"+unseen, got.Verdict == policy.Deny && got.Reason == own.Reason
	case s.isInspected() || s.access(name).Inspect && !s.policy.Paused():
		kind, agrees = "inspected"+unseen, got.Verdict == policy.Deny
	case want.Check.Proxy: // a direct socket there went round the relay
		return "proxy"
	case own.Check.Inspect: // in a pause, which may lift a deny rule whose spans hid the inspection
		return "paused and inspected"
	case got.Verdict.Passes():
		kind, agrees = "passes", agrees || s.isOpenToAll()
	default:
		kind, agrees = "refused", agrees || unseen != "" && s.isShutToAll()
	}
	if !agrees {
		t.Fatalf("%v, shared by %v: a hello for %s gets %+v, and policy says %+v", s.at, s.names, name, got, own)
	}
	return kind
}

func TestTheKernelMatchesPatternsAsPolicyDoes(t *testing.T) {
	seeded(t)
	guard, _ := newGuard(t)
	at := netip.MustParseAddrPort("203.0.113.1:443")
	verdicts := map[policy.Verdict]int{}
	rapid.Check(t, func(t *rapid.T) {
		layer := policy.Layer{Mode: &policy.Setting[policy.Mode]{Value: policy.ModeOff}}
		for _, pattern := range rapid.SliceOfN(rapid.StringMatching(`([*+]\.)?([ab*]{1,4}\.){1,2}[ab*]{1,2}`), 1, 4).Draw(t, "patterns") {
			_ = layer.Add(policy.DenyList, pattern, policy.Source{}) // two stars in a row are not valid
		}
		p, err := policy.New(layer)
		must(t, errors.Join(err, guard.Apply(p, 0, Daemon{})))
		for _, name := range rapid.SliceOfN(rapid.StringMatching(`([ab]{1,5}\.){0,3}[ab]{1,2}`), 60, 60).Draw(t, "names") {
			got, err := guard.AskAgain(SocketID{Peer: at}, openSocket(bpf.GuardShownSHOWN_NAME, name))
			if must(t, err); got.Verdict != (sharedAddress{policy: p, at: at}).decide(policy.TLS, name).Verdict {
				t.Fatalf("the kernel says %s of %s", got.Verdict, name)
			}
			verdicts[got.Verdict]++
		}
	})
	if verdicts[policy.Deny] < 100 || verdicts[policy.Allow] < 100 {
		t.Errorf("the verdicts are too one-sided to prove much: %v", verdicts)
	}
}
