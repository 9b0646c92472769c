//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/egressd/egressd/tests/bench/traffic"
)

// contender is one way to do a row's work.
type contender struct {
	name    string
	setting *setting
	measure func() float64
}

// race measures each contender once a round. Every other round runs backwards, so that a drift in
// the machine's speed favours none. The first round only starts and warms them.
func (b *bed) race(unit string, usualRounds int, contenders ...contender) result {
	contenders = withOtherBuilds(onlyWanted(contenders))
	r := result{unit: unit, series: make([]series, len(contenders))}
	for round := range 1 + rounds(usualRounds) {
		for i := range contenders {
			if round%2 == 1 {
				i = len(contenders) - 1 - i
			}
			b.enter(contenders[i].setting)
			if value := contenders[i].measure(); round > 0 {
				r.series[i] = series{contenders[i].name, append(r.series[i].values, value)}
			}
		}
	}
	for _, binary := range listIn(*against) {
		r.aim(r.ratio(egressd, binary), r.noSlower())
	}
	return r
}

func listIn(flagValue string) []string {
	return strings.FieldsFunc(flagValue, func(r rune) bool { return r == ',' })
}

func onlyWanted(contenders []contender) []contender {
	return slices.DeleteFunc(contenders, func(c contender) bool { return *only != "" && !slices.Contains(listIn(*only), c.name) })
}

// withOtherBuilds has each do egressd's work next to it, which is the way to judge a change.
func withOtherBuilds(contenders []contender) []contender {
	at := slices.IndexFunc(contenders, func(c contender) bool { return c.name == egressd && c.setting != nil && c.setting.policy != "" })
	if at < 0 {
		return contenders
	}
	for _, binary := range listIn(*against) {
		contenders = slices.Insert(contenders, at+1, contender{binary, guardedWith(binary, contenders[at].setting.policy), contenders[at].measure})
	}
	return contenders
}

// ways returns a contender for each name. Peers are started when they are first measured.
func (b *bed) ways(job traffic.Job, names ...string) (contenders []contender) {
	for _, name := range names {
		route := sync.OnceValues(func() (*client, traffic.Job) { return b.route(name, job) })
		contenders = append(contenders, contender{
			name:    name,
			setting: map[string]*setting{egressd: guarded, outside: guarded, ipset: filtered}[name],
			measure: func() float64 {
				client, job := route()
				return client.do(job)
			},
		})
	}
	return contenders
}

// squidWithWorkers is Squid with a process for each processor.
const squidWithWorkers = "Squid with workers"

// route returns who does the job for a contender, and where to.
func (b *bed) route(name string, job traffic.Job) (*client, traffic.Job) {
	through := func(proxy netip.AddrPort) {
		job.To, job.Tunnel = proxy, fmt.Sprint(site, ":", job.To.Port())
	}
	switch name {
	case outside:
		return b.startClient(b.Outside), job
	case srt:
		through(srtProxy)
		return b.startClient(b.Outside, b.srtCommand()...), job
	case squid:
		through(b.startSquid(1))
	case squidWithWorkers:
		through(b.startSquid(squidWorkers))
	case haproxy:
		job.To = b.startHAProxy(job.To)
	}
	return b.client(), job
}
