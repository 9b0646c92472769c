package foreign

import (
	"slices"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// termination says whose TLS sandbox-runtime ends, by itself or within Claude Code. Only there can
// it read requests. Any other host that has a rule on requests, it refuses whole.
type termination struct {
	isOn     bool
	excluded []policy.Rule
}

// termination reads the tlsTerminate tables that files have at keys.
func (l *List) termination(d dialect, files []*File, keys ...string) (t termination) {
	for _, f := range files {
		table := f.Root.Get(keys...)
		t.isOn = t.isOn || table.Is(document.Table)
		for _, entry := range l.entries(f, table.Get("excludeDomains")) {
			if host, _, err := (requestEntry{Entry: entry}).deniedHost(d); err == nil {
				t.excluded = append(t.excluded, host)
			} else {
				l.fail(entry.Source, "excludeDomains: %v", err)
			}
		}
	}
	return t
}

// refuseUnread denies the hosts that the tool refuses as it cannot read their requests. It returns
// the entries that still have an effect.
func (l *List) refuseUnread(d dialect, t termination, entries []requestEntry) (remaining []requestEntry) {
	const isExcluded = "while it is in tlsTerminate.excludeDomains; remove it there, or remove the rule"
	deny := func(host policy.Rule, why string) {
		l.keep(Section{policy.DenyList, []policy.Rule{host}})
		l.remark(host.Source, Warning, Narrowed, "%s is denied: it has a rule on requests, so %s refuses it %s", host, d.tool, why)
	}
	exclusions := policy.NewRuleIndex(policy.DenyList, t.excluded)
	var read []policy.Rule
	for _, e := range entries {
		switch host, _, err := e.deniedHost(d); {
		case !e.needsReading() || err != nil: // whoever reads the entry next reports the error
			remaining = append(remaining, e)
		case !t.isOn:
			deny(host, `without tlsTerminate; add "tlsTerminate": {} beside the rule's list`)
		case isCovered(exclusions, policy.Listed{Rule: &host, List: policy.DenyList}):
			deny(host, isExcluded)
		default:
			read, remaining = append(read, host), append(remaining, e)
		}
	}
	// An excluded host can also be one of many under an entry's wildcard.
	everyPort := slices.Clone(t.excluded)
	for i := range everyPort {
		everyPort[i].Ports = policy.AllPorts // conflictsOf takes them for allow rules, which have only two
	}
	conflicts := conflictsOf(everyPort, read)
	for i, host := range t.excluded {
		if conflicts[&everyPort[i]] != nil {
			deny(host, isExcluded)
		}
	}
	return remaining
}
