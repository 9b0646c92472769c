//go:build linux

package main

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

var lookupRows = []row{
	{"lookups", "Cached lookups, 50 sockets", measureCachedLookups},
	{"lookups-cpu", "Processor time of the server for a cached lookup", measureLookupTime},
	{"dnsperf", "Cached lookups, dnsperf -q 50", measureDnsperf},
	{"lookup", "One cached lookup from a new socket", measureCachedLookup},
	{"uncached", "One uncached lookup", measureUncachedLookup},
}

func lookupJob(kind traffic.Kind, name string, length time.Duration) traffic.Job {
	return traffic.Job{Kind: kind, To: netip.AddrPortFrom(lab.Resolver, 53), Name: name, Sockets: atOnce, CPU: clientCPU, Time: length}
}

// raceDnsmasq keeps one guard throughout, so that its cache stays warm. dnsmasq's client is outside it.
func (b *bed) raceDnsmasq(unit string, usualRounds int, measure func(in *lab.Cgroup, server netip.AddrPort) func() float64, more ...contender) result {
	return b.race(unit, usualRounds, append(more,
		contender{dnsmasq, guarded, measure(b.Outside, b.startDnsmasq())},
		contender{egressd, guarded, measure(b.agent, netip.AddrPortFrom(lab.Resolver, 53))},
	)...)
}

func (b *bed) asking(job traffic.Job) func(*lab.Cgroup, netip.AddrPort) func() float64 {
	return func(in *lab.Cgroup, server netip.AddrPort) func() float64 {
		client, job := b.startClient(in), job
		job.To = server
		return func() float64 { return client.do(job) }
	}
}

func measureCachedLookups(b *bed) result {
	r := b.raceDnsmasq(perSecond, 30, b.asking(lookupJob(traffic.Lookups, cachedZone, 50*time.Millisecond)))
	r.aim(r.ratio(egressd, dnsmasq), atLeast(1))
	return r
}

func measureLookupTime(b *bed) result {
	job := lookupJob(traffic.Lookups, cachedZone, 100*time.Millisecond)
	r := b.raceDnsmasq(microseconds, 20, func(in *lab.Cgroup, server netip.AddrPort) func() float64 {
		rate := b.asking(job)(in, server)
		return func() float64 {
			before := b.processorTime(b.resolvers[server])
			lookups := rate() * job.Time.Seconds()
			return (b.processorTime(b.resolvers[server]) - before).Seconds() * 1e6 / lookups
		}
	})
	r.aim(r.ratio(egressd, dnsmasq), atMost(0.5))
	return r
}

// processorTime is what all of a process's threads have used, in the kernel too.
func (b *bed) processorTime(p *lab.Process) time.Duration {
	const schedulerClock = 2 // with the pid, this makes the clock that clock_getcpuclockid returns
	var used unix.Timespec
	b.must(unix.ClockGettime(^int32(p.PID)<<3|schedulerClock, &used))
	return time.Duration(used.Nano())
}

var dnsperfReport = regexp.MustCompile(`(?s)NOERROR \d+ \(100\.00%\).*Queries per second: +(\S+)`)

func measureDnsperf(b *bed) result {
	queries := b.Write("queries", strings.Join(traffic.Names(cachedZone), " A\n")+" A\n")
	r := b.raceDnsmasq(perSecond, 14, func(in *lab.Cgroup, server netip.AddrPort) func() float64 {
		return func() float64 {
			report := in.Run("dnsperf", "-s", server.Addr().String(), "-d", queries, "-q", strconv.Itoa(atOnce), "-l", "0.2").OK().Stdout
			match := dnsperfReport.FindStringSubmatch(report)
			if match == nil {
				b.Fatalf("not every lookup was answered:\n%s", report)
			}
			rate, err := strconv.ParseFloat(match[1], 64)
			b.must(err)
			return rate
		}
	})
	r.aim(r.ratio(egressd, dnsmasq), atLeast(1))
	return r
}

func measureCachedLookup(b *bed) result {
	return b.raceDnsmasq(microseconds, 30, b.asking(lookupJob(traffic.Lookup, "www."+cachedZone, 20*time.Millisecond)))
}

func measureUncachedLookup(b *bed) result {
	job := lookupJob(traffic.Lookup, uncachedName, 20*time.Millisecond)
	const direct = "straight to the resolver"
	r := b.raceDnsmasq(microseconds, 30, b.asking(job), contender{direct, guarded, b.asking(job)(b.Outside, job.To)})
	r.aim(r.addedTimeRatio(direct, dnsmasq), atMost(1))
	return r
}
