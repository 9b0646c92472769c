package dns

import (
	"net"
	"net/netip"
	"runtime"
	"slices"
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
		go idle.ServeUDP(conn, &Site{})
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
