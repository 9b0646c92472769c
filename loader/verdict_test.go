package loader

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"pgregory.net/rapid"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

// seeded fixes rapid's seed, unless the command line gave one.
func seeded(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
	}
}

// The addresses are few and close together, so that rules overlap and questions hit them.
var (
	ipv4Bases = []string{
		"192.0.2.0", "192.0.2.128", "198.18.0.0", "10.0.0.0", "127.0.0.0", "100.100.100.192", "172.31.255.248",
		"169.254.169.248", "168.63.129.16", "192.0.0.192", "224.0.0.0", "255.255.255.248", "0.0.0.8",
	}
	ipv6Bases = []string{
		"2001:db8::", "2001:db8:1::", "fd00::", "fd00:ec2::250", "fd20:ce::250", "fd00:42::40", "fe80::", "ff02::", "::",
	}
	testPorts = []uint16{1, 22, 79, 80, 81, 443, 444, 8000, 8100, 8101, 65535}
)

func drawAddr(t *rapid.T) netip.Addr {
	near := func(bases []string) []byte {
		bytes := netip.MustParseAddr(rapid.SampledFrom(bases).Draw(t, "base")).AsSlice()
		bytes[len(bytes)-1] += rapid.ByteRange(0, 8).Draw(t, "offset")
		return bytes
	}
	var bytes []byte
	switch rapid.IntRange(0, 3).Draw(t, "family") {
	case 0:
		bytes = near(ipv6Bases)
	case 1:
		scheme := rapid.SampledFrom(policy.Embeddings).Draw(t, "embedding")
		bytes = scheme.Prefix.Addr().AsSlice()
		for i, b := range near(ipv4Bases) {
			if bytes[scheme.Offset+i] = b; scheme.Inverted {
				bytes[scheme.Offset+i] = ^b
			}
		}
	default:
		bytes = near(ipv4Bases)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return policy.FoldAddr(addr)
}

func drawRule(t *rapid.T) string {
	host := rapid.SampledFrom([]string{"a.test", "*.test", "+.a.test", "b*.test", "localhost", "*"}).Draw(t, "name")
	if rapid.IntRange(0, 3).Draw(t, "kind") > 0 {
		addr := drawAddr(t)
		prefix, _ := addr.Prefix(max(0, addr.BitLen()-rapid.SampledFrom([]int{0, 0, 1, 3, 8, 24, 128}).Draw(t, "width")))
		host = "[" + prefix.String() + "]"
	}
	scheme := rapid.SampledFrom([]string{"", "", "", "tcp://", "udp://", "https://", "http://"}).Draw(t, "scheme")
	return scheme + host + rapid.SampledFrom([]string{"", "", ":*", ":22", ":443", ":80-443", ":8000-8100", ":2-65535"}).Draw(t, "ports")
}

func drawLayer(t *rapid.T, maxRules int) policy.Layer {
	layer := policy.Layer{
		Mode:   &policy.Setting[policy.Mode]{Value: policy.Mode(rapid.SampledFrom([]uint8{0, 0, 0, 1, 2, 3}).Draw(t, "mode"))},
		Strict: &policy.Setting[bool]{Value: rapid.IntRange(0, 4).Draw(t, "strict") > 0},
	}
	for range rapid.IntRange(0, maxRules).Draw(t, "rules") {
		list := rapid.SampledFrom([]policy.List{policy.AllowList, policy.AllowList, policy.ExemptList, policy.DenyList}).Draw(t, "list")
		_ = layer.Add(list, drawRule(t), policy.Source{}) // some are not valid in their list
	}
	if proxy, err := policy.ParseProxy(netip.AddrPortFrom(drawAddr(t), 8000).String()); err == nil {
		layer.Proxy = &proxy
	}
	return layer
}

func drawPolicy(t *rapid.T) *policy.Policy {
	p, err := policy.New(drawLayer(t, 30))
	must(t, err)
	if rapid.IntRange(0, 9).Draw(t, "pause") == 0 {
		return p.WithPause(policy.Forever)
	}
	return p
}

func put(t fataler, guard *Guard, name string, addr netip.Addr, set Set, until time.Duration) {
	must(t, guard.PutGrants(slices.Values([]Grant{{name, addr, [2]Set{set, set}, until, NewGrantID()}})))
}

// grant writes the grants of an address that these names resolved to, and returns their undoing.
func grant(t fataler, guard *Guard, p *policy.Policy, addr netip.Addr, names ...string) func() {
	spans := map[string]policy.Spans{}
	for _, name := range names {
		spans[name] = p.NameSpans(name)
	}
	if len(names) > 0 {
		spans[""] = policy.SharedSpans(slices.Collect(maps.Values(spans)))
	}
	held := map[string]Set{}
	for name := range spans {
		set, err := guard.Acquire(spans[name])
		must(t, err)
		held[name] = set
		put(t, guard, name, addr, set, policy.Forever)
	}
	return func() {
		for name, set := range held {
			guard.Release(set)
			must(t, guard.DeleteGrant(name, addr))
		}
	}
}

// One guard serves every case, so each policy is also written over the remains of the last.
func TestTheKernelAgreesWithPolicy(t *testing.T) {
	seeded(t)
	guard, _ := newGuard(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t)
		var pauseUntil time.Duration
		if p.Paused() {
			pauseUntil = boottime.Now() + time.Hour
		}
		must(t, guard.Apply(p, pauseUntil, Daemon{}))
		must(t, guard.SweepSets())
		for range 60 {
			compare(t, guard, p, policy.Target{
				Proto: rapid.SampledFrom([]policy.Proto{policy.TCP, policy.TCP, policy.UDP, policy.Other}).Draw(t, "proto"),
				Host:  rapid.SampledFrom([]string{"", "", "a.test", "x.a.test", "b1.test"}).Draw(t, "host"),
				Addr:  drawAddr(t),
				Port:  rapid.SampledFrom(testPorts).Draw(t, "port"),
				Own:   rapid.IntRange(0, 9).Draw(t, "own") == 0,
			})
		}
	})
}

func compare(t *rapid.T, guard *Guard, p *policy.Policy, target policy.Target) {
	if target.Proto == policy.Other {
		target.Port = 0
	}
	if target.Host != "" {
		defer grant(t, guard, p, target.Addr, target.Host)()
	}
	want := p.Decide(target)
	got, err := guard.Ask(target.Proto, netip.AddrPortFrom(target.Addr, target.Port), target.Own)
	must(t, err)
	if want.Reason == policy.ReasonPort || want.Reason == policy.ReasonProtocol {
		want.Reason = policy.ReasonUnlisted // the daemon tells these apart
	}
	// In a pause the kernel names the rule that would allow a connection anyway.
	if got.Verdict != want.Verdict || got.Reason != want.Reason && want.Reason != policy.ReasonPaused {
		t.Fatalf("%+v: the kernel says %s (%s), and policy %s (%s)", target, got.Verdict, got.Reason, want.Verdict, want.Reason)
	}
	if want.Verdict.Passes() && (want.Check.Proxy || want.Check.HTTP && !want.Check.Plain) && !got.Relayed {
		t.Fatalf("%+v must go through the relay", target)
	}
}

// The real egress program is given packets in the kernel's test run, which sends nothing.
func TestTheFloorDropsPacketsWhenAllElseIsOpen(t *testing.T) {
	guard, _ := newGuard(t)
	must(t, guard.Apply(allowing(t, "0.0.0.0/0", "::/0").WithPause(policy.Forever), boottime.Now()+time.Hour, Daemon{}))
	programs, err := guard.Load()
	must(t, err)
	defer programs.Close()
	passes := func(to string) bool {
		result, err := programs.collection.Programs[bpf.GuardProgEgress].Run(&ebpf.RunOptions{Data: udpFrame(netip.MustParseAddr(to))})
		must(t, err)
		return result == 1
	}
	for _, control := range []string{"192.0.2.1", "2001:db8::1", "169.253.255.255", "100.100.100.201", "64:ff9b::c000:201"} {
		if !passes(control) {
			t.Errorf("a packet to %s is dropped", control)
		}
	}
	floor := []string{"169.254.169.254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::1", "::a9fe:a9fe", "2001:0:c000:201::5601:5601", "fd00:ec2::254"}
	for _, prefix := range policy.Floor {
		floor = append(floor, prefix.Addr().String())
	}
	for _, addr := range floor {
		if passes(addr) {
			t.Errorf("a packet to %s passes", addr)
		}
	}
}

func udpFrame(to netip.Addr) []byte {
	const udp = 17
	datagram := []byte{0x10, 0, 0, 123, 0, 8, 0, 0}
	if to.Is4() {
		frame := append([]byte{12: 0x08, 14: 0x45, 23: udp, 29: 0}, to.AsSlice()...)
		return append(frame, datagram...)
	}
	frame := append([]byte{12: 0x86, 13: 0xdd, 14: 0x60, 20: udp, 37: 1}, to.AsSlice()...)
	return append(frame, datagram...)
}

func TestDeadlinesNeedNoDaemon(t *testing.T) {
	guard, _ := newGuard(t)
	past, future := boottime.Now()-time.Second, boottime.Now()+time.Hour
	to := netip.MustParseAddrPort("192.0.2.1:443")
	for _, until := range []time.Duration{future, past} {
		temporary := allowing(t, "192.0.2.1")
		temporary.Rules[policy.AllowList][0].Until = until
		for what, arrange := range map[string]func(){
			"a pause":          func() { must(t, guard.Apply(allowing(t), until, Daemon{})) },
			"a temporary rule": func() { must(t, guard.Apply(temporary, 0, Daemon{})) },
			"a grant": func() {
				set, err := guard.Acquire(allowing(t, "a.test").NameSpans("a.test"))
				must(t, err)
				put(t, guard, "", to.Addr(), set, until)
			},
		} {
			must(t, guard.Clear())
			arrange()
			answer, err := guard.Ask(policy.TCP, to, false)
			must(t, err)
			if answer.Verdict.Passes() != (until == future) {
				t.Errorf("%s that ends in %v gives %s", what, until-boottime.Now(), answer.Verdict)
			}
		}
	}
}

func TestRulesNestToAnyDepth(t *testing.T) {
	guard, _ := newGuard(t)
	addr := netip.MustParseAddr("2001:db8::1")
	var rules []string
	for bits := range 129 {
		prefix, _ := addr.Prefix(bits)
		rules = append(rules, fmt.Sprintf("[%s]:%d", prefix, 1000+bits))
	}
	must(t, guard.Apply(allowing(t, rules...), 0, Daemon{}))
	for port, want := range map[uint16]bool{999: false, 1000: true, 1064: true, 1128: true, 1129: false} {
		answer, err := guard.Ask(policy.TCP, netip.AddrPortFrom(addr, port), false)
		must(t, err)
		if answer.Verdict.Passes() != want {
			t.Errorf("port %d gives %s", port, answer.Verdict)
		}
	}
}
