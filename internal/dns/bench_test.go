package dns

import (
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

// openGuard allows everything and records nothing.
type openGuard struct{}

func (openGuard) Judge(Query) Ruling { return Ruling{Action: Resolve} }

func (openGuard) Grant(_ Query, addrs []netip.Addr, _ time.Duration) ([]netip.Addr, error) {
	return addrs, nil
}

func unguarded(r *rig) { r.filter.guard = openGuard{} }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkCached runs dnsperf against the filter and dnsmasq in turn.
func BenchmarkCached(b *testing.B) {
	r := newRig(b, unguarded)
	r.upstream.set("*", "@ 300 A 192.0.2.1")
	r.write("queries", strings.Join(numbered("host%d.example.test A", 100), "\n")+"\n")
	peer := startDnsmasq(b, r.upstream.address)
	rate := func(address string) float64 {
		out := must(exec.CommandContext(b.Context(), "dnsperf", "-s", address, "-d", r.path("queries"), "-q", "50", "-l", "1").Output())
		return must(strconv.ParseFloat(string(regexp.MustCompile(`Queries per second: +(\S+)`).FindSubmatch(out)[1]), 64))
	}
	var ours, theirs []float64
	for b.Loop() {
		ours, theirs = append(ours, rate(r.address)), append(theirs, rate(peer))
	}
	b.Logf("filter %.0f\ndnsmasq %.0f", ours, theirs)
	b.ReportMetric(median(ours), "filter-qps")
	b.ReportMetric(median(theirs), "dnsmasq-qps")
}

// BenchmarkUncached times one lookup at a time: direct, through the filter and
// through dnsmasq, in turn.
func BenchmarkUncached(b *testing.B) {
	r := newRig(b, unguarded)
	r.upstream.set("*", "@ 0 A 192.0.2.1")
	clients := map[string]client{
		"direct-µs":  dial(b, "udp", r.upstream.address),
		"filter-µs":  r.dial("udp"),
		"dnsmasq-µs": dial(b, "udp", startDnsmasq(b, r.upstream.address)),
	}
	times := map[string][]float64{}
	for b.Loop() {
		for unit, c := range clients {
			c.UDPSize = miekg.MinMsgSize
			start := time.Now()
			m := c.send("host.example.test").receive()
			times[unit] = append(times[unit], time.Since(start).Seconds()*1e6)
			equal(b, "answers", len(m.Answer), 1)
		}
	}
	for unit := range clients {
		b.ReportMetric(median(times[unit]), unit)
	}
}

func startDnsmasq(b *testing.B, upstream string) (address string) {
	address = newAddress()
	cmd := exec.CommandContext(b.Context(), "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=",
		"--no-resolv", "--no-hosts", "--no-poll", "--cache-size=10000", "--bind-interfaces",
		"--listen-address="+address, "--server="+upstream)
	check(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	eventually(b, "dnsmasq answers", func() bool {
		_, err := miekg.Exchange(question("up.test", miekg.TypeA), address+":53")
		return err == nil
	})
	return address
}
