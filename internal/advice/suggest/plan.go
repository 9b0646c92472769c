package suggest

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/policy"
)

// A round is a group of needs whose rules may also cover the needs of later rounds: name:22
// lets the name be looked up, so the lookup adds nothing.
type round int

const (
	barred round = iota // by the floor or a deny rule
	inbound
	names
	nameDatagrams // an exemption for a port covers UDP too
	wholeAddresses
	addresses
	addressDatagrams // as does an address rule
	nameChecks       // an address rule has no name check
	quic
	privateLookups
	lookups
	rounds
)

func (n *need) round() round {
	target, private := n.Target(), n.Reason == policy.ReasonPrivate
	switch {
	case n.Reason == policy.ReasonFloor || n.Reason == policy.ReasonDeny:
		return barred
	case n.Reason == policy.ReasonInbound:
		return inbound
	case n.Proto == policy.DNS && private:
		return privateLookups
	case n.Proto == policy.DNS:
		return lookups
	case n.IsQUIC():
		return quic
	case n.Reason == policy.ReasonName:
		return nameChecks
	case n.Proto.Transport() == policy.Other:
		return wholeAddresses
	case target.Host == "" && n.Proto == policy.UDP:
		return addressDatagrams
	case target.Host == "":
		return addresses
	case n.Proto == policy.UDP:
		return nameDatagrams
	default:
		return names
	}
}

// plan picks rules. Whether a need is met already is always the policy's own decision.
type plan struct {
	current, added *policy.Policy // both in lock mode
	layer          policy.Layer   // what added is built from
	uses           [len(policy.Lists)]map[string]*usage
	listen         map[uint16]*usage
	barredHosts    map[string]bool
	usedHosts      map[string]bool
	leftOut        []*need
}

func newPlan(current *policy.Policy, needs []*need) (*plan, error) {
	p := &plan{current: current, listen: map[uint16]*usage{}, barredHosts: map[string]bool{}, usedHosts: map[string]bool{}}
	for list := range p.uses {
		p.uses[list] = map[string]*usage{}
	}
	var byRound [rounds][]*need
	for _, n := range needs {
		r := n.round()
		byRound[r] = append(byRound[r], n)
	}
	for r, group := range byRound {
		var err error
		if p.added, err = policy.New(p.layer); err != nil {
			return nil, err
		}
		for _, n := range group {
			p.meet(n, round(r))
		}
	}
	return p, nil
}

func (p *plan) meet(n *need, r round) {
	target := n.Target()
	if r == inbound {
		p.meetInbound(n)
		return
	}
	now := decide(p.current, n, r)
	stillBarred := now.Reason == policy.ReasonFloor || now.Reason == policy.ReasonDeny
	if r == barred || stillBarred {
		// With no deny rule in sight, the event is all that there is to go by.
		p.barredHosts[target.Host] = p.barredHosts[target.Host] || stillBarred || len(p.current.Rules[policy.DenyList]) == 0
		return
	}
	if n.Proto != policy.DNS {
		p.usedHosts[target.Host] = true
	}
	nameless := n.Reason == policy.ReasonName && n.Host == ""
	if now.Verdict == policy.Allow && !nameless {
		return
	}
	if then := decide(p.added, n, r); then.Verdict == policy.Allow && then.Rule != nil {
		p.credit(*then.Rule, n)
		return
	}
	if n.Proto == policy.DNS && (p.barredHosts[target.Host] || p.isSearchSuffixed(n)) {
		return
	}
	p.addRule(n)
}

// somePrivateAddress stands in where a lookup's event does not say which address it gave.
var somePrivateAddress = netip.MustParseAddr("0.0.0.1")

func decide(by *policy.Policy, n *need, r round) policy.Decision {
	target := n.Target()
	switch r {
	case privateLookups:
		if !target.Addr.IsValid() {
			target.Addr = somePrivateAddress
		}
		return by.Reachable(target.Host, target.Addr)
	case quic: // clients fall back to TCP, so that is enough
		overTCP := target
		overTCP.Proto = policy.TLS
		if decision := by.Decide(overTCP); decision.Verdict == policy.Allow {
			return decision
		}
	}
	return by.Decide(target)
}

// isSearchSuffixed recognises a resolver trying its search list on a name that was then used.
// Only in audit does the lack of a connection mean anything: elsewhere the lookup was refused.
func (p *plan) isSearchSuffixed(n *need) bool {
	name := n.Target().Host
	for n.Verdict == policy.Audit && strings.Count(name, ".") > 1 {
		if name = name[:strings.LastIndexByte(name, '.')]; p.usedHosts[name] {
			p.leftOut = append(p.leftOut, n)
			return true
		}
	}
	return false
}

func (p *plan) addRule(n *need) {
	list, rule, found := advice.Fix(n.Event)
	if !found {
		p.leftOut = append(p.leftOut, n)
		return
	}
	text := rule.String()
	if p.uses[list][text] == nil {
		p.uses[list][text] = &usage{}
		p.layer.Rules[list] = append(p.layer.Rules[list], rule)
	}
	p.uses[list][text].add(n.use)
}

func (p *plan) credit(rule policy.Rule, n *need) {
	for _, uses := range p.uses {
		if use := uses[rule.String()]; use != nil {
			use.add(n.use)
			return
		}
	}
}

func (p *plan) meetInbound(n *need) {
	isOpen := func(ports policy.Setting[policy.PortRange]) bool { return ports.Value.Contains(n.Port) }
	if n.Port == 0 || slices.ContainsFunc(p.current.Listen, isOpen) {
		return
	}
	if p.listen[n.Port] == nil {
		p.listen[n.Port] = &usage{}
	}
	p.listen[n.Port].add(n.use)
}
