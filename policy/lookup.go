package policy

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// DNSPort is the port of lookups.
const DNSPort = 53

// ApprovalSource is the source of the rules that stand for a person's "once".
var ApprovalSource = Source{File: "approved once"}

// NeedsPerson reports whether a request must go through watch mode's questions: it is unlisted, or
// rests on an approval that may have been given to another request.
func (d Decision) NeedsPerson() bool {
	return d.Verdict == Ask || d.Rule != nil && d.Rule.Source == ApprovalSource
}

// LookupOf is the target that stands for looking a name up.
func LookupOf(name string) Target { return Target{Proto: DNS, Host: name, Port: DNSPort} }

// Lookup is a DNS query, with what the machine knows about its name.
type Lookup struct {
	Name string
	// Service says that the query is for an SRV or TXT record.
	Service bool
	// Hop is set when the client asked for a CNAME hop of Name.
	Hop string
	// Search holds the resolver's search suffixes, each with a leading dot, and Bare is Name less
	// the one that it ends in.
	Search []string
	Bare   string
	// BareIsKnown says that Bare is a container beside the client, or has had a question of its own.
	BareIsKnown bool
	// Hostname is this machine's name, in lower case.
	Hostname string
}

// DecideLookup decides a query. isNoise marks a refusal that is worth no event, because resolver
// libraries make such queries by themselves.
func (p *Policy) DecideLookup(l Lookup) (decision Decision, isNoise bool) {
	decision = p.decideName(l.Name, l.Service && l.Hop == "")
	switch {
	case l.Hop != "":
		if !decision.Verdict.Passes() || p.Decide(LookupOf(l.Hop)).Step < StepAllow && !p.Paused() {
			return Decision{Reason: ReasonDeny}, true // the hop is judged next as a name in its own right
		}
		return Decision{Verdict: Allow, Reason: decision.Reason, Until: decision.Until}, false
	case decision.Step != StepOtherwise || decision.Verdict == Allow:
	case p.isResolverNoise(l):
		return Decision{Reason: decision.Reason}, true
	case decision.Verdict == Ask && IsWholeName(l.Bare):
		decision.Verdict = Deny // the resolver tries Bare next, and only that is worth a question
	}
	return decision, false
}

// serviceLabels are the prefixes under which an allowed name's service records can be looked up.
// The list is fixed, because a free choice of label would carry data to that name's servers.
var serviceLabels = strings.Fields(`
	_http._tcp _https._tcp _mongodb._tcp _postgresql._tcp _mysql._tcp _mysqlx._tcp _redis._tcp
	_amqp._tcp _amqps._tcp _nats._tcp _couchbase._tcp _couchbases._tcp _etcd-client._tcp _etcd-client-ssl._tcp
	_grpclb._tcp _grpc_config _ldap._tcp _ldaps._tcp _kerberos _kerberos._tcp _kerberos._udp
	_imap._tcp _imaps._tcp _submission._tcp _submissions._tcp _xmpp-client._tcp _xmpps-client._tcp
	_sip._tcp _sip._udp _sips._tcp _pgpkey-http._tcp _pgpkey-https._tcp`)

// decideName gives the service records of a name that name's verdict, unless a rule speaks of them.
func (p *Policy) decideName(name string, service bool) Decision {
	decision := p.Decide(LookupOf(name))
	if host := ServiceHost(name); service && host != name && decision.Step == StepOtherwise {
		return p.Decide(LookupOf(host))
	}
	return decision
}

// ServiceHost returns the host whose service records name holds, or else name itself.
func ServiceHost(name string) string {
	if strings.HasPrefix(name, "_") {
		for _, labels := range serviceLabels {
			if host, found := strings.CutPrefix(name, labels+"."); found && !strings.HasPrefix(host, "_") {
				return host
			}
		}
	}
	return name
}

func (p *Policy) lists(name string, service bool) bool {
	return p.decideName(name, service).Reason == ReasonAllow
}

// isResolverNoise covers a search suffix on a name that is settled, this machine's own name, an
// address in reverse, and the probe for a "local" zone that precedes each multicast DNS lookup.
func (p *Policy) isResolverNoise(l Lookup) bool {
	if l.Name == l.Hostname || l.Name == "local" || isReverseName(l.Name) {
		return true
	}
	return l.Bare != "" && (l.BareIsKnown || l.Bare == l.Hostname || p.lists(l.Bare, l.Service) ||
		slices.ContainsFunc(l.Search, func(suffix string) bool { return p.lists(l.Bare+suffix, l.Service) }))
}

// maxStemLabels bounds the work that one refused query can cause.
const maxStemLabels = 10

// ListedStems returns the listed names that l.Name starts with. A resolver whose search list
// egressd does not know, as in a container, may have made l.Name from one of them.
func (p *Policy) ListedStems(l Lookup) (stems []string) {
	for end, labels := 0, 0; end < len(l.Name) && labels < maxStemLabels; end++ {
		if l.Name[end] != '.' {
			continue
		}
		if labels++; p.lists(l.Name[:end], l.Service) {
			stems = append(stems, l.Name[:end])
		}
	}
	return stems
}

// IsWholeName reports whether a name ends in a public top-level domain.
func IsWholeName(name string) bool {
	_, isICANN := publicsuffix.PublicSuffix(name)
	return isICANN && strings.Contains(name, ".")
}

// isReverseName is false for other text under those zones, which is worth a report.
func isReverseName(name string) bool {
	digits, isV4 := strings.CutSuffix(name, ".in-addr.arpa")
	if _, err := netip.ParseAddr(digits); isV4 {
		return err == nil
	}
	const nibblesWithDots = 2*32 - 1
	nibbles, isV6 := strings.CutSuffix(name, ".ip6.arpa")
	return isV6 && len(nibbles) == nibblesWithDots && strings.Count(nibbles, ".") == 31
}

// Answer is a name with the addresses that it resolved to.
type Answer struct {
	Name  string
	Addrs []netip.Addr
	// Asked is false for a name that is resolved ahead of any query.
	Asked bool
	// Sibling says that the name is that of a container beside the client. Its private address
	// tells nothing and opens nothing: it is judged when it is used.
	Sibling bool
}

// Withheld is an address that the floor, the deny list or the private tier keeps out of an answer.
type Withheld struct {
	Addr     netip.Addr
	Decision Decision
}

// FilterAnswer returns the addresses that a client may be given, and those withheld for a reason
// that is worth an event.
func (p *Policy) FilterAnswer(a Answer) (kept []netip.Addr, withheld []Withheld) {
	decision := p.Decide(LookupOf(a.Name))
	isSibling := a.Sibling && decision.Step >= StepAllow
	// A name that nobody asked for is worth a grant only if a rule speaks of it.
	if wanted := decision.Verdict.Passes() && (a.Asked || p.NameSpans(a.Name) != nil); !wanted && !isSibling {
		return nil, nil
	}
	for _, addr := range a.Addrs {
		reachable := p.Reachable(a.Name, addr)
		if reachable.Verdict != Deny || isSibling && reachable.Reason == ReasonPrivate {
			kept = append(kept, addr)
		} else if reachable.Step < StepAllow {
			withheld = append(withheld, Withheld{addr, reachable})
		}
	}
	return kept, withheld
}
