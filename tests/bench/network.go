//go:build linux

package main

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/tests/bench/traffic"
)

var networkRows = []row{
	{"connect", "New TLS connection", measureConnect},
	{"connect-cpu", "New TLS connection, both ends on one core", measureConnectOnOneCore},
	{"download", "Download", func(b *bed) result { return measureBulk(b, traffic.Download, traffic.DownloadPort) }},
	{"upload", "Upload", func(b *bed) result { return measureBulk(b, traffic.Upload, traffic.UploadPort) }},
	{"requests", "Small requests on one connection", func(b *bed) result { return measureRoundTrips(b, traffic.Requests, traffic.EchoPort) }},
	{"udp", "UDP round trips", func(b *bed) result { return measureRoundTrips(b, traffic.Datagrams, traffic.DatagramPort) }},
	{"http", "Plain HTTP, keep-alive", func(b *bed) result { return measurePages(b, traffic.Pages) }},
	{"http-close", "Plain HTTP, a connection for each request", func(b *bed) result { return measurePages(b, traffic.FreshPages) }},
}

// atOnce is how many requests or lookups are under way in the rows that measure a rate under load.
const atOnce = 50

func siteJob(kind traffic.Kind, port uint16, length time.Duration) traffic.Job {
	return traffic.Job{Kind: kind, To: netip.AddrPortFrom(traffic.Server, port), Name: site, Sockets: atOnce, CPU: clientCPU, Time: length}
}

// In every list of contenders, those that a target compares within a few percent are neighbours.

func measureConnect(b *bed) result {
	job := siteJob(traffic.Connect, traffic.EchoPort, 20*time.Millisecond)
	r := b.race(microseconds, 70, b.ways(job, srt, squid, haproxy, ipset, unguarded, egressd, outside)...)
	r.aim(r.ratio(egressd, unguarded), atMost(1.05))
	r.aim(r.ratio(egressd, haproxy), atMost(0.5))
	r.aim(r.addedTimeRatio(unguarded, ipset), atMost(0.5))
	r.aim(r.ratio(outside, unguarded), r.noSlower())
	return r
}

// measureConnectOnOneCore leaves out the time that an idle core takes to wake. What remains is
// processor time, so this is the steadiest measure of the hooks, and the harshest.
func measureConnectOnOneCore(b *bed) result {
	job := siteJob(traffic.Connect, traffic.EchoPort, 20*time.Millisecond)
	job.CPU = serverCPU
	r := b.race(microseconds, 30, b.ways(job, ipset, unguarded, egressd, outside)...)
	r.aim(r.ratio(egressd, unguarded), atMost(1.05))
	r.aim(r.addedTimeRatio(unguarded, ipset), atMost(0.5))
	r.aim(r.ratio(outside, unguarded), r.noSlower())
	return r
}

// addedTimeRatio compares what egressd and a peer add to the time of the bare work.
func (r *result) addedTimeRatio(base, peer string) series {
	bare := r.find(base)
	added := func(name string) series {
		return combine("", r.find(name), bare, func(a, b float64) float64 { return a - b })
	}
	ours, theirs := added(egressd), added(peer)
	// A single round's divisor can be near zero, so all are divided by the median.
	typical := theirs.median()
	return combine("time added by egressd ÷ by "+peer, ours, theirs, func(a, _ float64) float64 { return a / typical })
}

func measureBulk(b *bed, kind traffic.Kind, port uint16) result {
	job := siteJob(kind, port, 40*time.Millisecond)
	r := b.race(gigabits, 40, b.ways(job, srt, squid, haproxy, ipset, unguarded, egressd, outside)...)
	r.aim(r.ratio(egressd, unguarded), atLeast(0.97))
	r.aim(r.ratio(egressd, squid), atLeast(2))
	if r.ratio(unguarded, haproxy).median() >= 2 {
		r.aim(r.ratio(egressd, haproxy), atLeast(2))
	}
	r.aim(r.ratio(outside, unguarded), r.noSlower())
	return r
}

func measureRoundTrips(b *bed, kind traffic.Kind, port uint16) result {
	names := []string{ipset, unguarded, egressd, outside}
	if kind == traffic.Requests {
		names = append([]string{srt, squid, haproxy}, names...)
	}
	r := b.race(perSecond, 70, b.ways(siteJob(kind, port, 15*time.Millisecond), names...)...)
	r.aim(r.ratio(egressd, unguarded), atLeast(0.98))
	r.aim(r.ratio(outside, unguarded), r.noSlower())
	return r
}

func measurePages(b *bed, kind traffic.Kind) result {
	job := siteJob(kind, traffic.WebPort, 100*time.Millisecond)
	r := b.race(perSecond, 14, b.ways(job, unguarded, squidWithWorkers, squid, egressd)...)
	best := squid
	if r.find(squidWithWorkers).median() > r.find(squid).median() {
		best = squidWithWorkers
	}
	r.aim(r.ratio(egressd, best), atLeast(2))
	return r
}
