// Package metrics serves the guards' counters to Prometheus. No label holds a host, an address
// or anything else that the agent chose.
//
// It writes the text format itself: the client library would add megabytes to the binary and
// start-up work to every egressd process, for a handful of numbers.
package metrics

import (
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// State is a guard at the moment of one scrape.
type State struct {
	Cgroup string
	// Guard is the guard's name, if it has one besides its cgroup's.
	Guard             string
	Mode              policy.Mode
	Paused, Enforcing bool
	Rules, Grants     int
	// Allowed counts connections, as the kernel saw them.
	Allowed uint64
	Totals  event.Totals
}

// sample writes one value of a family, with any labels besides the guard's own.
type sample func(moreLabels string, value uint64)

type family struct {
	name, kind, help string
	write            func(State, sample)
}

func single(value func(State) uint64) func(State, sample) {
	return func(s State, add sample) { add("", value(s)) }
}

var families = []family{
	{"enforcing", "gauge", "1 if the hooks are on the live cgroup and the daemon is ready.", single(func(s State) uint64 { return oneIf(s.Enforcing) })},
	{"paused", "gauge", "1 during a pause.", single(func(s State) uint64 { return oneIf(s.Paused) })},
	{"mode", "gauge", "1 for the mode in force.", func(s State, add sample) {
		for _, mode := range policy.ModeWords {
			add(fmt.Sprintf(`,mode="%s"`, mode), oneIf(mode == s.Mode.String()))
		}
	}},
	{"rules", "gauge", "Rules in the allow, deny and exempt lists.", single(func(s State) uint64 { return uint64(s.Rules) })},
	{"grants", "gauge", "Addresses that are open because an allowed name resolved to them.", single(func(s State) uint64 { return uint64(s.Grants) })},
	{"allowed_connections_total", "counter", "Connections that the kernel let through.", single(func(s State) uint64 { return s.Allowed })},
	{"sent_bytes_total", "counter", "Bytes that the agent sent.", single(func(s State) uint64 { return s.Totals.Traffic.Sent })},
	{"received_bytes_total", "counter", "Bytes that the agent received.", single(func(s State) uint64 { return s.Totals.Traffic.Received })},
	// Unlike the classes below, this one is there before the first refusal, so alerts see it rise.
	{"refused_total", "counter", "Lookups, connections and requests that were refused.", single(func(s State) uint64 { return s.Totals.Refused() })},
	{"events_total", "counter", "Events, by verdict, reason and protocol.", func(s State, add sample) {
		for _, total := range s.Totals.Counts {
			add(fmt.Sprintf(`,proto="%s",reason="%s",verdict="%s"`, total.Proto, total.Reason, total.Verdict), total.Count)
		}
	}},
	{"lost_events_total", "counter", "Events that did not fit in the kernel's buffer.", single(func(s State) uint64 { return s.Totals.Lost })},
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func label(name, value string) string {
	return name + `="` + labelEscaper.Replace(printable.String(value)) + `"`
}

func render(guards []State) string {
	var page strings.Builder
	for _, f := range families {
		fmt.Fprintf(&page, "# HELP egressd_%s %s\n# TYPE egressd_%[1]s %[3]s\n", f.name, f.help, f.kind)
		for _, s := range guards {
			labels := label("cgroup", s.Cgroup)
			if s.Guard != "" {
				labels += "," + label("guard", s.Guard)
			}
			f.write(s, func(more string, value uint64) {
				fmt.Fprintf(&page, "egressd_%s{%s%s} %d\n", f.name, labels, more, value)
			})
		}
	}
	return page.String()
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
