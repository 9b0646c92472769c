//go:build linux

package node

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/publicsuffix"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// searchList is that of a pod in a namespace: the daemon's own, but for its first domain.
func (o Options) searchList(namespace string) []string {
	search := []string{namespace + ".svc." + o.Cluster.Domain}
	if own, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil && len(own.Search) > 0 {
		search = append(search, own.Search[1:]...)
	}
	return search
}

// describe words an event for someone who edits resources, not files. A resolver tries an unlisted
// name with each search domain, and all those lookups get the same words.
func describe(e event.Event, search []string) string {
	if e.Proto == policy.DNS && e.Reason == policy.ReasonUnlisted {
		e.Host = withoutSearchDomains(e.Host, search)
	}
	verb := "Refused"
	if !e.Refused() {
		verb = "Would refuse"
	}
	text := fmt.Sprintf("%s %s %s (%s)", verb, e.Proto, e.Destination(), e.Reason)
	if e.Comm != "" {
		text += " for " + printable.String(e.Comm)
	}
	if remedy := remedyOf(e); remedy != "" {
		text += ": " + printable.String(remedy)
	}
	return text
}

// withoutSearchDomains takes off more than one, as a Service's full name is expanded too.
func withoutSearchDomains(name string, search []string) string {
	for _, domain := range search {
		if bare, found := strings.CutSuffix(name, "."+domain); found {
			return withoutSearchDomains(bare, search)
		}
	}
	return name
}

func remedyOf(e event.Event) string {
	if e.Reason == policy.ReasonInbound {
		return fmt.Sprintf("to allow it, add %d to listen", e.Port)
	}
	list, rule, found := advice.Fix(e)
	if !found {
		return advice.Note(e)
	}
	remedy := fmt.Sprintf("to allow it, add %q to %s", rule, list)
	if _, isPublic := publicsuffix.PublicSuffix(e.Host); e.Proto == policy.DNS && !isPublic && strings.Count(e.Host, ".") < 2 {
		remedy += ", or to services if it is a Service"
	}
	return remedy
}
