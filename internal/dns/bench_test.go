package dns

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"runtime"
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

// BenchmarkCached runs dnsperf against the filter and dnsmasq in turn. Replies
// of one size are sent together, so mixed sizes are the slower case.
func BenchmarkCached(b *testing.B) {
	b.Run("1-size", func(b *testing.B) { benchmarkCached(b, 1) })
	b.Run("16-sizes", func(b *testing.B) { benchmarkCached(b, 16) })
}

func benchmarkCached(b *testing.B, sizes int) {
	random, queries := rand.New(rand.NewPCG(5, 6)), numbered("host%03d.example.test A", 200)
	for i := range queries {
		queries[i] = strings.Repeat("x", random.IntN(sizes)) + queries[i]
	}
	r := newRig(b, unguarded)
	r.upstream.set("*", "@ 300 A 192.0.2.1")
	r.write("queries", strings.Join(queries, "\n")+"\n")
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

// BenchmarkMemory reports the live heap and stacks of an idle filter, and what
// is added when its cache, its lanes and its held queries are all full.
func BenchmarkMemory(b *testing.B) {
	r := newRig(b, func(r *rig) { r.filter.guard, r.filter.timing.stagger = holdingGuard{}, time.Millisecond })
	r.upstream.handle("*", func(w miekg.ResponseWriter, query *miekg.Msg) {
		if name := query.Question[0].Name; !strings.HasPrefix(name, "dead") {
			answering("@ 300 CNAME edge."+name, "edge."+name+" 300 A 192.0.2.1")(w, query)
		}
	})
	live := func() float64 {
		r.upstream.queries.clear()
		r.upstream.sources.clear()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc+stats.StackInuse) / 1024
	}
	c := r.dial("udp")
	c.UDPSize = miekg.MinMsgSize
	before := live()
	for b.Loop() {
		dead := numbered("dead%d.test", 2*(maxWorkers+maxQueued))
		r.filter.listed.Store(newNameSet(dead[:len(dead)/2]))
		for _, name := range numbered("n%d.example.test", 20000) {
			c.send(name).receive()
			c.send(name, "x"+name).receive()
			c.receive()
		}
		for _, name := range slices.Concat(dead, dead, slices.Repeat([]string{"held"}, maxHeld)) {
			c.send(name, "localhost").receive()
		}
		for range maxStreams {
			r.dial("tcp").send("held", "localhost").receive()
		}
	}
	full := live()
	b.ReportMetric(full-before, "full-KiB")

	const filters = 100
	for range filters {
		idle := New(openGuard{}, r.filter.options)
		address := newAddress()
		conn := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address+":53"))))
		b.Cleanup(func() { idle.Close(); _ = conn.Close() })
		idle.Reset(nil)
		go idle.ServeUDP(conn)
		dial(b, "udp", address).send("localhost").receive()
	}
	b.ReportMetric((live()-full)/filters, "idle-KiB")
}

// holdingGuard holds one name for ever.
type holdingGuard struct{ openGuard }

func (g holdingGuard) Judge(q Query) Ruling {
	if q.Name == "held" {
		return Ruling{Action: Hold}
	}
	return g.openGuard.Judge(q)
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
