//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

var memoryRows = []row{
	{"memory", "Memory of one guard", measureMemory},
	{"guards", "100 guards at once", measureGuards},
}

// megabytesOf reads one of the sizes in a file of /proc/PID.
func (b *bed) megabytesOf(guard *lab.Guard, file, field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", guard.Daemon.PID, file))
	b.must(err)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	b.must(err)
	return kibibytes * 1024 / 1e6
}

func (b *bed) kernelMegabytes(guard *lab.Guard) float64 {
	var status struct {
		Bytes float64 `json:"kernel_bytes"`
	}
	b.must(json.Unmarshal([]byte(guard.Control("status", "--json").OK().Stdout), &status))
	return status.Bytes / 1e6
}

const resident, kernelMaps = "daemon, resident", "kernel's maps"

func measureMemory(b *bed) result {
	r := result{unit: megabytes, grid: newGrid()}
	note := func(state string, guard *lab.Guard, field string) series {
		size := b.megabytesOf(guard, "status", field)
		r.grid.add(state, resident, size)
		r.grid.add(state, kernelMaps, b.kernelMegabytes(guard))
		return single("MB resident, "+state, size)
	}
	var guards []*lab.Guard
	lists := []list{fewNames, manyNames, manyAddresses}
	for i, l := range lists {
		guards = append(guards, b.Cgroup(fmt.Sprintf("list%d.slice", i)).Attach(policyOf(l.rules())))
	}
	time.Sleep(3 * time.Second)
	r.aim(note("idle", guards[0], "VmRSS"), atMost(25))
	for i := 1; i < len(lists); i++ {
		note("idle, "+lists[i].String(), guards[i], "VmRSS")
		guards[i].Control("detach").OK()
	}
	b.flood(guards[0])
	r.aim(note("peak of a flood", guards[0], "VmHWM"), atMost(64))
	guards[0].Control("detach").OK()

	b.startSecureServer()
	inspecting := policyOf([]string{fmt.Sprintf("GET|PUT https://%s:%d-%d/", site, traffic.HoardPort, traffic.HoardPort+1), "*." + cachedZone}) +
		fmt.Sprintf("[secrets.TOKEN]\nhosts = [%q]\nfile = %q\n", site, b.Write("token", traffic.Token))
	for i, flood := range inspectedFloods {
		guard := b.Cgroup(fmt.Sprintf("inspected%d.slice", i)).Attach(inspecting)
		client, lookups, answered := b.startClient(guard.Cgroup), b.startClient(guard.Cgroup), 0.0
		for _, kind := range []traffic.Kind{traffic.UnreadDownloads, traffic.UnreadUploads, traffic.SlowForms, traffic.LargeHeads} {
			job := siteJob(kind, flood.port, time.Duration(rounds(3))*time.Second)
			job.Sockets, job.Streams = flood.sockets, flood.streams
			lookups.begin(lookupJob(traffic.NewLookups, cachedZone, job.Time))
			answered += client.do(job)
			lookups.finish()
		}
		if answered == 0 {
			b.Fatalf("no request in %s got through", flood.name)
		}
		r.aim(note("peak of inspected floods, "+flood.name, guard, "VmHWM"), atMost(64))
		guard.Control("detach").OK()
	}
	return r
}

// inspectedFloods each ask for more than the relay's limits admit.
var inspectedFloods = []struct {
	name             string
	port             uint16
	sockets, streams int
}{
	{"HTTP/1.1", traffic.HoardPort, 1100, 0},
	{"HTTP/2", traffic.HoardPort + 1, 200, 5},
	{"HTTP/2 to HTTP/1.1", traffic.HoardPort, 10, 100},
}

// flood has the agent do all that costs the daemon memory, at once and as fast as it can.
func (b *bed) flood(guard *lab.Guard) {
	length := time.Duration(rounds(6)) * time.Second
	pages, refusals := siteJob(traffic.Pages, traffic.WebPort, length), siteJob(traffic.Refusals, 0, length)
	pages.Sockets, refusals.To = 1000, netip.AddrPortFrom(unlisted, 0)
	var clients []*client
	for _, job := range []traffic.Job{
		pages, refusals,
		lookupJob(traffic.NewLookups, cachedZone, length),
		lookupJob(traffic.NewLookups, "unlisted.test", length),
	} {
		clients = append(clients, b.startClient(guard.Cgroup))
		clients[len(clients)-1].begin(job)
	}
	for _, c := range clients {
		c.finish()
	}
}

func measureGuards(b *bed) result {
	const wanted = 100
	var guards []*lab.Guard
	for i := range wanted {
		guards = append(guards, b.Cgroup(fmt.Sprintf("guard%d.slice", i)).Attach(policyOf(siteRules)))
	}
	var working, daemons, kernel float64
	for _, guard := range guards {
		// A client that fails ends the benchmark.
		client, refusals := b.startClient(guard.Cgroup), siteJob(traffic.Refusals, 0, time.Microsecond)
		refusals.To = netip.AddrPortFrom(unlisted, 0)
		client.do(siteJob(traffic.Connect, traffic.EchoPort, time.Microsecond))
		client.do(lookupJob(traffic.Lookup, uncachedName, time.Microsecond))
		client.do(refusals)
		working++
		daemons += b.megabytesOf(guard, "smaps_rollup", "Pss")
		kernel += b.kernelMegabytes(guard)
	}
	r := result{unit: megabytes, grid: newGrid()}
	r.grid.add("in all", "daemons, shared pages counted once", daemons)
	r.grid.add("in all", kernelMaps, kernel)
	r.aim(single("guards that resolve, connect and refuse", working), atLeast(wanted))
	return r
}
