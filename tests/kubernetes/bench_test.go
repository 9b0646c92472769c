//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// startCrowd makes pods on both nodes at once. Each sends to the trap first, and then says that it has.
func startCrowd(ns namespace, trap *trap, count int) {
	manifests := []string{policy("list", "allow: [good.example]")}
	for i := range count {
		first := trap.attempt() + "; until " + ns.fetch("https://good.example", fmt.Sprint("started-", i, "-")) + "; do sleep 1; done"
		manifests = append(manifests, pod{name: fmt.Sprint("pod", i), node: nodes[i%2], first: first}.manifest())
	}
	ns.apply(manifests...)
}

func awaitCrowd(ns namespace, count int) {
	for i := range count {
		eventually(ns.t, fmt.Sprint("pod", i), func() bool { return ns.arrivals("good.example", fmt.Sprint("started-", i, "-")) > 0 })
	}
}

func awaitNoGuards(b *testing.B) {
	for _, node := range nodes {
		eventually(b, "the end of earlier pods", func() bool { return pins(b, node) == "" })
	}
}

// sumOf adds up a field of files in /proc.
func sumOf(field string, files ...string) (sum float64) {
	pattern := regexp.MustCompile(`(?m)^` + field + `:\s+(\d+)`)
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if match := pattern.FindSubmatch(text); match != nil {
			value, _ := strconv.ParseFloat(string(match[1]), 64)
			sum += value
		}
	}
	return sum
}

// memory is that of both daemons, and of the maps and programs that they hold open, each counted once.
func memory(b *testing.B) (daemon, kernel float64) {
	pids, err := run("", "pgrep", "--full", "^egressd-kube .* --node=")
	if err != nil {
		b.Fatal(err)
	}
	objects := map[[2]float64]float64{}
	for pid := range strings.FieldsSeq(pids) {
		daemon += 1024 * sumOf("RssAnon", "/proc/"+pid+"/status")
		files, _ := filepath.Glob("/proc/" + pid + "/fdinfo/*")
		for _, file := range files {
			if size := sumOf("memlock", file); size > 0 {
				objects[[2]float64{sumOf("map_id", file), sumOf("prog_id", file)}] = size
			}
		}
	}
	for _, size := range objects {
		kernel += size
	}
	return daemon, kernel
}

// guardTimes returns the milliseconds that the daemons logged for each pod of a namespace, sorted.
func guardTimes(ns namespace) (times []float64) {
	for line := range strings.Lines(kubectl(ns.t, "--namespace=egressd", "logs", "--selector=app.kubernetes.io/component=node", "--tail=-1")) {
		var entry struct {
			Namespace, Message string
			Took               float64
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Namespace == ns.name && entry.Message == "guarded" {
			times = append(times, entry.Took)
		}
	}
	slices.Sort(times)
	return times
}

func BenchmarkGuardingOnePodAtATime(b *testing.B) {
	ns := guarded(b)
	ns.apply(policy("list", "allow: [good.example]"))
	for i := range 11 {
		ns.start(pod{name: fmt.Sprint("pod", i)})
	}
	times := guardTimes(ns)
	b.ReportMetric(times[len(times)/2], "median-ms")
	b.ReportMetric(times[len(times)-1], "max-ms")
}

func BenchmarkAHundredPodsAtOnce(b *testing.B) {
	const count = 100
	awaitNoGuards(b)
	stopDaemons(b)()
	ns, trap := guarded(b), newTrap(b)
	daemonBefore, kernelBefore := memory(b)
	startCrowd(ns, trap, count)
	awaitCrowd(ns, count)
	daemon, kernel := memory(b)
	b.ReportMetric(float64(trap.packets.Load()), "packets")
	b.ReportMetric((daemon-daemonBefore)/count/1e6, "daemon-MB/pod")
	b.ReportMetric((kernel-kernelBefore)/count/1e6, "kernel-MB/pod")
	b.ReportMetric(guardTimes(ns)[count/2], "median-ms")
	trap.mustBeEmpty(b)

	began := time.Now()
	ns.apply(policy("list", "allow: [api.example]"))
	ns.await("egresspolicy/list", ".status", `"message":"100 pods on 2 nodes","observedGeneration":2`)
	b.ReportMetric(time.Since(began).Seconds(), "s-to-status")
}

func BenchmarkPodsWhileTheDaemonIsKilled(b *testing.B) {
	const count, kills = 40, 20
	awaitNoGuards(b)
	ns, trap := guarded(b), newTrap(b)
	startCrowd(ns, trap, count)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range kills {
		time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
		signalDaemon(b, nodes[i%2], "KILL")
	}
	awaitCrowd(ns, count)
	b.ReportMetric(float64(trap.packets.Load()), "packets")
	trap.mustBeEmpty(b)
}

// The time runs from the start of kubectl until a request that the change allows has arrived from both nodes.
func BenchmarkAPolicyChange(b *testing.B) {
	awaitNoGuards(b)
	ns := guarded(b)
	var pods []pod
	for _, node := range nodes {
		pods = append(pods, ns.start(pod{name: node, node: node}))
	}
	var times []float64
	for round := range 7 {
		host := []string{"good.example", "api.example"}[round%2]
		for _, p := range pods {
			p.must("(until " + ns.fetch("https://"+host, fmt.Sprint(p.node, round)) + "; do sleep 0.02; done) >/dev/null 2>&1 &")
		}
		began := time.Now()
		ns.apply(policy("list", "allow: ["+host+"]"))
		for _, p := range pods {
			eventually(b, "the change", func() bool { return ns.arrivals(host, fmt.Sprint(p.node, round)) > 0 })
		}
		times = append(times, time.Since(began).Seconds()*1000)
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], "median-ms")
	b.ReportMetric(times[len(times)-1], "max-ms")
}
