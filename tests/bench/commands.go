//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

var commandRows = []row{
	{"run", "Starting a guarded command", measureRun},
	{"commands", "Every command, by length of list", measureCommands},
	{"tail", "From a denial to its line in tail", measureTail},
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1e3 }

// timeOf runs a command to its end, and drops its output. Status 1 is an answer like any other.
func (b *bed) timeOf(highestStatus int, args ...string) float64 {
	sink, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	b.must(err)
	defer sink.Close()
	cmd := b.Outside.Command(args...)
	cmd.Stdout = sink
	start := time.Now()
	result := b.Start(cmd).Wait()
	elapsed := millisecondsSince(start)
	if result.Status > highestStatus {
		result.OK()
	}
	return elapsed
}

func measureRun(b *bed) result {
	const own, first, joining = egressd, "egressd, the first time", "egressd, into a slice"
	running := func(args ...string) func() float64 {
		return func() float64 {
			time.Sleep(100 * time.Millisecond) // for the kernel to release the cgroup of the run before
			return b.timeOf(0, args...)
		}
	}
	alone := running(lab.Binary(), "run", "--allow", site, "--", "true")
	withNothingRecycled := func() float64 {
		b.Egressd("detach", "--all").OK()
		return alone()
	}
	r := b.race(milliseconds, 14,
		contender{srt, nil, running(append(b.srtCommand(), "-c", "true")...)},
		contender{first, nil, withNothingRecycled},
		contender{own, nil, alone},
		contender{joining, guarded, running(lab.Binary(), "run", "--cgroup", b.agent.Name, "--", "true")},
	)
	r.aim(r.ratio(own, srt), atMost(0.1))
	r.aim(r.ratio(first, srt), atMost(0.1))
	return r
}

// commandLines leave the policy as they found it. FILE is the policy and PLAIN its rules, one a line.
var commandLines = []string{
	"status", "status --json", "explain " + uncachedName, "explain --policy FILE " + uncachedName, "reload",
	"allow new.bench.test", "deny bad.bench.test", "exempt 10.0.0.5", "forget new.bench.test bad.bench.test 10.0.0.5",
	"allow --for 1h brief.bench.test", "watch", "audit", "off", "lock", "strict off", "strict on", "pause 1m", "resume",
	"ask --json", "tail --since 1m --no-follow", "suggest", "doctor",
	"run --cgroup agent.slice -- true", "detach", "run --policy FILE -- true",
	"check FILE", "import --format plain PLAIN", "export --format plain --policy FILE", "presets", "init",
}

// label is a command line without its operands.
func label(line string) string {
	words := strings.Fields(line)
	return strings.Join(slices.DeleteFunc(words, func(word string) bool {
		return strings.Contains(word, ".") || word == "FILE" || word == "PLAIN"
	}), " ")
}

func measureCommands(b *bed) result {
	lists := []list{fewNames, someNames, manyNames, fewAddresses, someAddresses, manyAddresses}
	r := result{unit: milliseconds, grid: newGrid()}
	for _, l := range lists {
		usualRounds := 5
		if l.length > someNames.length {
			usualRounds = 3
		}
		for range rounds(usualRounds) {
			b.timeCommands(l, r.grid)
		}
	}
	aim := func(command string, l list, limit float64) {
		r.aim(r.grid.cells[[2]string{command, l.String()}].called(fmt.Sprintf("ms for `%s`, %v", command, l)), atMost(limit))
	}
	aim("allow", someNames, 50)
	aim("allow", someAddresses, 50)
	for _, command := range []string{"allow", "pause 1m", "status"} {
		aim(command, manyNames, 100)
		aim(command, manyAddresses, 100)
	}
	aim("attach", manyNames, 2000)
	aim("attach", manyAddresses, 2000)
	aim("check", fewNames, 50)
	aim("check", manyNames, 2000)
	aim("check", manyAddresses, 2000)
	return r
}

func (b *bed) timeCommands(l list, into *grid) {
	rules := l.rules()
	file := b.Write("commands.toml", policyOf(rules))
	files := strings.NewReplacer("FILE", file, "PLAIN", b.Write("commands.txt", strings.Join(rules[len(siteRules):], "\n")+"\n"))

	b.Egressd("detach", "--all").OK() // or attach would take a recycled guard
	start := time.Now()
	daemon := b.attach(lab.Binary(), file)
	into.add("attach", l.String(), millisecondsSince(start))

	for _, line := range commandLines {
		highestStatus := 0
		if line == "doctor" {
			highestStatus = 1
		}
		into.add(label(line), l.String(), b.timeOf(highestStatus, append([]string{lab.Binary()}, strings.Fields(files.Replace(line))...)...))
	}
	daemon.Wait()
}

// unlisted is an address of the world that no list here allows.
var unlisted = netip.MustParseAddr("203.0.113.99")

func measureTail(b *bed) result {
	b.enter(guarded)
	port := 10000
	deny := func() time.Time {
		fd, err := b.agent.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		b.must(err)
		defer unix.Close(fd)
		port++
		start := time.Now()
		_ = unix.Connect(fd, &unix.SockaddrInet4{Addr: unlisted.As4(), Port: port}) // The event shows that it failed.
		return start
	}
	tail := b.Outside.Command(lab.Binary(), "tail")
	events := b.pipe(&tail.Stdout)
	b.Start(tail)
	b.Eventually("tail to follow", func() bool {
		deny()
		_, err := events.next(10 * time.Millisecond)
		return err == nil
	})
	r := b.race(milliseconds, 200, contender{egressd, guarded, func() float64 {
		time.Sleep(5 * time.Millisecond) // All concerned are asleep again.
		start := deny()
		b.await(events, lab.At(unlisted, port))
		return millisecondsSince(start)
	}})
	r.aim(r.find(egressd).called("ms"), atMost(10))
	r.aim(single("ms, 99th percentile", r.find(egressd).quantile(0.99)), atMost(10))
	return r
}
