package suggest

import (
	"cmp"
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
	requests
	unchecked // a tcp:// rule covers the connections that do show a name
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

func (p *plan) roundOf(n *need) round {
	target := n.Target()
	switch {
	case isBarred(n.Reason):
		return barred
	case n.Reason == policy.ReasonInbound:
		return inbound
	case p.wantsRequestRule(n):
		return requests
	case advice.SkipsNameCheck(n.Event) && target.Host != "":
		return unchecked
	case n.Proto == policy.DNS && n.Reason == policy.ReasonPrivate:
		return privateLookups
	case n.Proto == policy.DNS:
		return lookups
	case n.IsQUIC():
		return quic
	case n.Reason == policy.ReasonName:
		return nameChecks
	case n.Proto.Transport() == policy.Other:
		return wholeAddresses
	}
	isUDP := n.Proto == policy.UDP
	switch {
	case target.Host == "" && isUDP:
		return addressDatagrams
	case target.Host == "":
		return addresses
	case isUDP:
		return nameDatagrams
	}
	return names
}

func isBarred(r policy.Reason) bool { return r == policy.ReasonFloor || r == policy.ReasonDeny }

// plan picks rules. Whether a need is met is always the policy's own decision.
type plan struct {
	base        policy.Layer   // in lock mode
	added       policy.Layer   // the new rules
	policy      *policy.Policy // base, and the rules of the rounds that are over
	uses        map[listedRule]*usage
	listen      map[uint16]*usage
	barredHosts map[string]bool
	usedHosts   map[string]bool
	leftOut     []omission
}

type listedRule struct {
	list policy.List
	rule string
}

// omission is a need that the suggested policy does not meet.
type omission struct {
	*need
	why string
}

func newPlan(base policy.Layer, needs []*need) (*plan, error) {
	p := &plan{
		base: base, uses: map[listedRule]*usage{}, listen: map[uint16]*usage{}, barredHosts: map[string]bool{}, usedHosts: map[string]bool{},
	}
	if err := p.rebuild(); err != nil {
		return nil, err
	}
	var byRound [rounds][]*need
	for _, n := range needs {
		r := p.roundOf(n)
		byRound[r] = append(byRound[r], n)
	}
	excuses, depths := map[*need]string{}, pathDepths(byRound[requests])
	for r, group := range byRound {
		before := len(p.uses)
		for _, n := range group {
			excuses[n] = p.meet(n, round(r), depths)
		}
		if len(p.uses) > before {
			if err := p.rebuild(); err != nil {
				return nil, err
			}
		}
	}
	// Whatever the finished policy still refuses is named, however it came to be missed.
	for _, n := range needs {
		if !isBarred(n.Reason) && n.Reason != policy.ReasonInbound && !advice.PassesNow(p.policy, n.Event) {
			p.leftOut = append(p.leftOut, omission{n, cmp.Or(excuses[n], advice.Note(n.Event), "no rule can allow it")})
		}
	}
	return p, nil
}

func (p *plan) rebuild() (err error) {
	p.policy, err = policy.New(p.base, p.added)
	return err
}

// meet adds the rule that n needs, if any, or returns why it should have none.
func (p *plan) meet(n *need, r round, depths map[policy.Target]int) (excuse string) {
	target := n.Target()
	if r == inbound {
		p.meetInbound(n)
		return ""
	}
	now := p.decide(n)
	if stillBarred := isBarred(now.Reason); r == barred || stillBarred {
		// With no deny rule in sight, the event is all that there is to go by.
		p.barredHosts[target.Host] = p.barredHosts[target.Host] || stillBarred || len(p.base.Rules[policy.DenyList]) == 0
		return "a deny rule refuses it"
	}
	if n.Proto != policy.DNS {
		p.usedHosts[target.Host] = true
	}
	if advice.PassesNow(p.policy, n.Event) {
		p.credit(now.Rule, n)
		return ""
	}
	n.Inspected = n.Proto.Transport() != policy.Other && p.policy.Inspects(target.Host, target.Port)
	if excuse := p.excuse(n); excuse != "" {
		return excuse
	}
	wanted := n.Event
	if r == requests {
		wanted = widened(wanted, depths)
	}
	if list, rule, found := advice.Fix(wanted); found {
		p.addRule(list, rule, n)
	}
	return ""
}

func (p *plan) decide(n *need) policy.Decision {
	target := n.Target()
	if n.Proto == policy.DNS && target.Addr.IsValid() {
		return p.policy.Reachable(target.Host, target.Addr)
	}
	return p.policy.Decide(target)
}

func (p *plan) excuse(n *need) string {
	overTCP := n.Target()
	overTCP.Proto = policy.TLS
	switch {
	case n.Quiet:
		return "the quiet list expects it to be refused"
	case n.Reason == policy.ReasonUnixSocket:
		// Agents probe such sockets unasked, and only a person can tell what one would give.
		return advice.Note(n.Event)
	case n.IsQUIC() && p.policy.Decide(overTCP).Verdict == policy.Allow:
		return advice.QUICNote
	case n.Proto == policy.DNS && p.barredHosts[overTCP.Host]:
		return "it was looked up only for a connection that is always refused"
	case n.Proto == policy.DNS && p.isSearchSuffixed(n):
		return "it looks like another name with a search suffix, and was never used"
	}
	return ""
}

// isSearchSuffixed recognises a resolver trying its search list on a name that was then used.
// Only in audit does the lack of a connection mean anything: elsewhere the lookup was refused.
func (p *plan) isSearchSuffixed(n *need) bool {
	name := n.Target().Host
	for n.Verdict == policy.Audit && strings.Count(name, ".") > 1 {
		if name = name[:strings.LastIndexByte(name, '.')]; p.usedHosts[name] {
			return true
		}
	}
	return false
}

func (p *plan) addRule(list policy.List, rule policy.Rule, n *need) {
	key := listedRule{list, rule.String()}
	if p.uses[key] == nil {
		p.uses[key] = &usage{}
		p.added.Rules[list] = append(p.added.Rules[list], rule)
	}
	p.uses[key].add(n.use)
}

// credit counts n towards the new rule that covers it.
func (p *plan) credit(rule *policy.Rule, n *need) {
	for _, list := range policy.Lists {
		if rule != nil && p.uses[listedRule{list, rule.String()}] != nil {
			p.uses[listedRule{list, rule.String()}].add(n.use)
			return
		}
	}
}

func (p *plan) meetInbound(n *need) {
	isOpen := func(ports policy.Setting[policy.PortRange]) bool { return ports.Value.Contains(n.Port) }
	if n.Port == 0 || slices.ContainsFunc(p.base.Listen, isOpen) {
		return
	}
	if p.listen[n.Port] == nil {
		p.listen[n.Port] = &usage{}
	}
	p.listen[n.Port].add(n.use)
}
