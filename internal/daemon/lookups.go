//go:build linux

package daemon

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// exactReserve is room in the kernel's grants that names under wildcards never get.
const exactReserve = 2048

func lookupOf(name string) policy.Target {
	return policy.Target{Proto: policy.DNS, Host: name, Port: dnsPort}
}

// Judge implements dns.Guard.
func (o *outpost) Judge(q dns.Query) dns.Ruling {
	d := o.daemon
	client, known := o.clientOf(q)
	if !known || !o.hasRouteOut() {
		return dns.Ruling{Action: dns.Stranger}
	}
	p, target := d.Policy(), lookupOf(q.Name)
	decision := p.Decide(target)
	switch {
	case q.Hop != "":
		if !decision.Verdict.Passes() || p.Decide(lookupOf(q.Hop)).Step < policy.StepAllow && !p.Paused() {
			return dns.Ruling{}
		}
		return dns.Ruling{Action: dns.Resolve}
	case decision.Verdict == policy.Allow && !isApproval(decision):
		return dns.Ruling{Action: dns.Resolve}
	case decision.Step == policy.StepOtherwise && o.isResolverNoise(p, q):
		return dns.Ruling{}
	case decision.Verdict == policy.Ask && q.Bare != "" && prompts.LooksSuffixed(q.Bare):
		decision.Verdict = policy.Deny
	case decision.Verdict == policy.Ask || isApproval(decision):
		return d.askAboutLookup(target, client.Process)
	}
	d.publish(target, decision, client.Process)
	if decision.Verdict.Passes() {
		return dns.Ruling{Action: dns.Resolve}
	}
	return dns.Ruling{}
}

// isResolverNoise reports whether an unlisted name is one that libraries look up by themselves: a
// search suffix on a name that is settled, this machine's own name, or an address in reverse.
func (o *outpost) isResolverNoise(p *policy.Policy, q dns.Query) bool {
	if q.Bare != "" && (p.Decide(lookupOf(q.Bare)).Reason == policy.ReasonAllow || o.isSibling(q.Bare) ||
		o.daemon.board.Knows(q.Bare) && strings.Contains(q.Bare, ".")) {
		return true
	}
	self, _ := os.Hostname()
	return strings.EqualFold(q.Name, self) || q.Bare != "" && strings.EqualFold(q.Bare, self) || isReverseName(q.Name)
}

func (o *outpost) isSibling(name string) bool { return o.siblings != nil && len(o.siblings(name)) > 0 }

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

func (d *Daemon) askAboutLookup(target policy.Target, who loader.Process) dns.Ruling {
	switch outcome, settled := d.ask(target, who); outcome {
	case prompts.Approved:
		return dns.Ruling{Action: dns.ResolveOnce}
	case prompts.Waiting:
		return dns.Ruling{Action: dns.Hold, Wait: settled}
	default:
		return dns.Ruling{}
	}
}

func (o *outpost) clientOf(q dns.Query) (loader.Client, bool) {
	source := netip.AddrPortFrom(q.Client.Addr().Unmap(), q.Client.Port())
	if !q.TCP {
		return o.daemon.kernel.Client(o.ns.Cookie, source, policy.UDP)
	}
	if client, found := o.streams.Load(source); found {
		return *client.(*loader.Client), true
	}
	return loader.Client{}, false
}

// Grant implements dns.Guard.
func (o *outpost) Grant(q dns.Query, addrs []netip.Addr, ttl time.Duration) ([]netip.Addr, error) {
	d, asked := o.daemon, q.Client.IsValid()
	p := d.Policy()
	decision := p.Decide(lookupOf(q.Name))
	// A sibling's name tells nothing and opens nothing: its address is judged when it is used.
	isSibling := asked && decision.Step >= policy.StepAllow && o.isSibling(q.Name)
	// A name that nobody asked for is worth a grant only if a rule speaks of it.
	wanted := decision.Verdict.Passes() && (asked || p.NameSpans(q.Name) != nil)
	if !wanted && !isSibling {
		return nil, nil
	}
	kept := addrs[:0]
	for _, addr := range addrs {
		reachable := p.Reachable(q.Name, addr)
		if reachable.Verdict != policy.Deny || isSibling && reachable.Reason == policy.ReasonPrivate {
			kept = append(kept, addr)
		} else if client, known := o.clientOf(q); known && reachable.Step < policy.StepAllow {
			target := lookupOf(q.Name)
			target.Addr = addr
			d.publish(target, reachable, client.Process)
		}
	}
	return kept, d.grant(p, q.Name, kept, ttl)
}

func (d *Daemon) grant(p *policy.Policy, name string, addrs []netip.Addr, ttl time.Duration) error {
	if d.grants.IsCrowded() {
		wake(d.crowded)
		if d.grants.Len() >= d.kernel.MaxGrants()-exactReserve && !p.ListsExactly(name) {
			return errors.New("too many names at once")
		}
	}
	// A connection may have reached the proxy under an exemption before its address was known.
	findsProxy := p.Proxy != nil && name == p.Proxy.Pattern.Base && slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !d.grants.Has(name, addr) })
	err := d.grants.Add(name, addrs, boottime.Now()+ttl+dns.GrantGrace)
	if findsProxy {
		err = errors.Join(err, d.kernel.JudgeAgain())
		wake(d.proxyFound)
	}
	return err
}
