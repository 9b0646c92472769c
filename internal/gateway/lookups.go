//go:build linux

package gateway

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	miekg "github.com/miekg/dns"

	"github.com/egressd/egressd/internal/advice/why"
	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

func (g *Gateway) serveLookups(conn *net.TCPConn, source netip.AddrPort, client loader.Client) {
	source = netip.AddrPortFrom(source.Addr().Unmap(), source.Port())
	g.streams.Store(source, &client)
	defer g.streams.CompareAndDelete(source, &client)
	g.set.filter.ServeTCP(conn, &g.site)
}

// Judge implements dns.Guard.
func (g *Gateway) Judge(q dns.Query) dns.Ruling {
	guard, lookup := g.set.guard, g.describe(q)
	p, target := guard.Policy(), policy.LookupOf(q.Name)
	if lookup.Service {
		target.Host = policy.ServiceHost(q.Name) // the name that a rule would have to allow
	}
	decision, isNoise := p.DecideLookup(lookup)
	ruling := dns.Ruling{Until: decision.Until}
	if decision.Verdict.Passes() {
		ruling.Action = dns.Resolve
	}
	if q.Again {
		return ruling
	}
	client, known := g.clientOf(q)
	if !known {
		return dns.Ruling{Action: dns.Stranger}
	}
	if q.Name == why.Name {
		return dns.Ruling{Action: dns.Tell}
	}
	if isNoise || decision.Verdict == policy.Allow && !decision.NeedsPerson() {
		return ruling
	}
	report := func() {
		if decision.NeedsPerson() {
			guard.Ask(target, client.Process)
		} else {
			g.reportLookup(q, target, decision, client.Process)
		}
	}
	// A name that has had its question is held like any other, so that an answer can serve it.
	mayBeExpanded := decision.Step == policy.StepOtherwise && !guard.HasAsked(target.Host)
	switch {
	case mayBeExpanded && g.set.expansion.explains(g, q, client.PID, p.ListedStems(lookup), report):
	case decision.NeedsPerson():
		return g.askAboutLookup(target, client.Process)
	default:
		report()
	}
	return ruling
}

func (g *Gateway) reportLookup(q dns.Query, target policy.Target, decision policy.Decision, who loader.Process) {
	filter, outcome := g.set.filter, int(decision.Reason)
	// A resolver goes on to its search list when a name is refused. If that name is public, or a
	// deny rule has it, it was not short for another.
	if decision.Verdict == policy.Deny && q.Bare != "" && (filter.WasAttempted(q.Bare, who.PID, int(policy.ReasonDeny)) ||
		policy.IsWholeName(q.Bare) && filter.WasAttempted(q.Bare, who.PID, outcome)) {
		return
	}
	if filter.IsNewAttempt(q, who.PID, outcome) {
		g.set.guard.Report(target, decision, who)
	}
}

func (g *Gateway) describe(q dns.Query) policy.Lookup {
	lookup := policy.Lookup{
		Name: q.Name, Hop: q.Hop, Bare: q.Bare, Search: g.set.filter.Search(), Service: q.Type == miekg.TypeSRV || q.Type == miekg.TypeTXT,
	}
	lookup.BareIsKnown = q.Bare != "" && (g.isSibling(q.Bare) || strings.Contains(q.Bare, ".") && g.set.guard.HasAsked(q.Bare))
	hostname, _ := os.Hostname()
	lookup.Hostname = strings.ToLower(hostname)
	return lookup
}

func (g *Gateway) isSibling(name string) bool {
	return g.site.Local != nil && len(g.site.Local(name)) > 0
}

func (g *Gateway) askAboutLookup(target policy.Target, who loader.Process) dns.Ruling {
	switch verdict, settled := g.set.guard.Ask(target, who); verdict {
	case policy.Allow:
		return dns.Ruling{Action: dns.ResolveOnce}
	case policy.Ask:
		return dns.Ruling{Action: dns.Hold, Wait: settled}
	default:
		return dns.Ruling{}
	}
}

func (g *Gateway) clientOf(q dns.Query) (loader.Client, bool) {
	source := netip.AddrPortFrom(q.Client.Addr().Unmap(), q.Client.Port())
	switch {
	case !source.IsValid():
	case !q.TCP:
		return g.set.kernel.Client(g.ns.Cookie, source, policy.UDP)
	default:
		if client, found := g.streams.Load(source); found {
			return *client.(*loader.Client), true
		}
	}
	return loader.Client{}, false
}

// Grant implements dns.Guard. For names that are resolved ahead it is called on a Gateway with no
// namespace, and no client.
func (g *Gateway) Grant(q dns.Query, addrs []netip.Addr, ttl time.Duration) ([]netip.Addr, error) {
	guard, asked := g.set.guard, q.Client.IsValid()
	kept, withheld := guard.Policy().FilterAnswer(policy.Answer{Name: q.Name, Addrs: addrs, Asked: asked, Sibling: g.isSibling(q.Name)})
	reported := map[policy.Reason]bool{} // a name's addresses are one attempt
	for _, refused := range withheld {
		if client, known := g.clientOf(q); known && !reported[refused.Decision.Reason] {
			reported[refused.Decision.Reason] = true
			target := policy.LookupOf(q.Name)
			target.Addr = refused.Addr
			g.reportLookup(q, target, refused.Decision, client.Process)
		}
	}
	if len(kept) == 0 {
		return nil, nil
	}
	return kept, guard.Grant(q.Name, kept, ttl)
}
