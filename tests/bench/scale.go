//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/egressd/egressd/tests/bench/traffic"
)

var scaleRows = []row{
	{"scale-connect", "New TLS connection, by length of list", func(b *bed) result {
		job := siteJob(traffic.Connect, traffic.EchoPort, 10*time.Millisecond)
		job.CPU = serverCPU
		return measureScale(b, microseconds, job)
	}},
	{"scale-lookups", "Cached lookups, by length of list", func(b *bed) result {
		return measureScale(b, perSecond, lookupJob(traffic.Lookups, cachedZone, 20*time.Millisecond))
	}},
	{"scale-uncached", "One uncached lookup, by length of list", func(b *bed) result {
		return measureScale(b, microseconds, lookupJob(traffic.Lookup, uncachedName, 10*time.Millisecond))
	}},
}

// list is a policy of some length: the site's rules, and then names or addresses.
type list struct {
	length    int
	addresses bool
}

var (
	fewNames, manyNames         = list{10, false}, list{100_000, false}
	fewAddresses, manyAddresses = list{10, true}, list{100_000, true}
	someNames, someAddresses    = list{1000, false}, list{1000, true}
)

func (l list) String() string {
	if l.addresses {
		return english.Sprintf("%d addresses", l.length)
	}
	return english.Sprintf("%d names", l.length)
}

// rules has a wildcard for every tenth name. Its addresses are half IPv4 and half IPv6, and no two are adjacent.
func (l list) rules() []string {
	rules := slices.Clone(siteRules)
	for i := 0; len(rules) < l.length; i++ {
		switch {
		case l.addresses && i%2 == 0:
			rules = append(rules, fmt.Sprintf("198.%d.%d.%d", 18+i>>16, byte(i>>8), byte(i)))
		case l.addresses:
			rules = append(rules, fmt.Sprintf("2001:db8:%x:%x::/64", i>>16, uint16(i)))
		case i%10 == 0:
			rules = append(rules, fmt.Sprintf("*.team%d.bench.test", i))
		default:
			rules = append(rules, fmt.Sprintf("host%d.bench.test", i))
		}
	}
	return rules
}

func measureScale(b *bed, unit string, job traffic.Job) result {
	var contenders []contender
	for i, l := range []list{manyNames, fewNames, manyAddresses} {
		guard := b.Cgroup(fmt.Sprintf("list%d.slice", i)).Attach(policyOf(l.rules()))
		// Where the scheduler leaves a daemon would matter more than its list.
		b.Outside.Run("taskset", "--all-tasks", "--cpu-list", "--pid", fmt.Sprint(serverCPU), fmt.Sprint(guard.Daemon.PID)).OK()
		client := b.startClient(guard.Cgroup)
		contenders = append(contenders, contender{name: l.String(), measure: func() float64 { return client.do(job) }})
	}
	r := b.race(unit, 40, contenders...)
	for _, l := range []list{manyNames, manyAddresses} {
		r.aim(r.ratio(l.String(), fewNames.String()), r.noSlower())
	}
	return r
}
