// Package metrics serves a guard's counters to Prometheus. No label holds a host, an address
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
	Cgroup            string
	Mode              policy.Mode
	Paused, Enforcing bool
	Rules, Grants     int
	// Allowed counts connections, as the kernel saw them.
	Allowed uint64
	Totals  event.Totals
}

// page is a scrape being written. Every sample carries the guard's cgroup.
type page struct {
	strings.Builder
	cgroup string
	family string
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func render(s State) string {
	p := &page{cgroup: labelEscaper.Replace(printable.String(s.Cgroup))}
	p.begin("enforcing", "gauge", "1 if the hooks are on the live cgroup and the daemon is ready.").sample("", oneIf(s.Enforcing))
	p.begin("paused", "gauge", "1 during a pause.").sample("", oneIf(s.Paused))
	p.begin("mode", "gauge", "1 for the mode in force.")
	for _, mode := range policy.ModeWords {
		p.sample(fmt.Sprintf(`,mode="%s"`, mode), oneIf(mode == s.Mode.String()))
	}
	p.begin("rules", "gauge", "Rules in the allow, deny and exempt lists.").sample("", uint64(s.Rules))
	p.begin("grants", "gauge", "Addresses that are open because an allowed name resolved to them.").sample("", uint64(s.Grants))
	p.begin("allowed_connections_total", "counter", "Connections that the kernel let through.").sample("", s.Allowed)
	// Unlike the classes below, this one is there before the first refusal, so alerts see it rise.
	p.begin("refused_total", "counter", "Lookups, connections and requests that were refused.").sample("", s.Totals.Refused())
	p.begin("events_total", "counter", "Events, by verdict, reason and protocol.")
	for _, total := range s.Totals.Counts {
		p.sample(fmt.Sprintf(`,proto="%s",reason="%s",verdict="%s"`, total.Proto, total.Reason, total.Verdict), total.Count)
	}
	p.begin("lost_events_total", "counter", "Events that did not fit in the kernel's buffer.").sample("", s.Totals.Lost)
	return p.String()
}

func (p *page) begin(name, kind, help string) *page {
	p.family = "egressd_" + name
	_, _ = fmt.Fprintf(p, "# HELP %s %s\n# TYPE %s %s\n", p.family, help, p.family, kind)
	return p
}

func (p *page) sample(moreLabels string, value uint64) {
	_, _ = fmt.Fprintf(p, "%s{cgroup=\"%s\"%s} %d\n", p.family, p.cgroup, moreLabels, value)
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
