//go:build linux

package guard

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// exactReserve is room in the kernel's grants that names under wildcards never get.
const exactReserve = 2048

// gatewayView is the guard as its gateways see it. It implements gateway.Guard.
type gatewayView struct{ *Guard }

func (v gatewayView) Watched() bool                { return v.watchers.any() }
func (v gatewayView) HasAsked(name string) bool    { return v.prompts.Knows(name) }
func (v gatewayView) Opens(to netip.AddrPort) bool { return v.grants.Opens(to) }
func (v gatewayView) Warn(err error)               { v.warn(err) }

func (v gatewayView) Report(target policy.Target, decision policy.Decision, who loader.Process) {
	v.publish(time.Time{}, target, decision, who)
}

func (v gatewayView) Ask(target policy.Target, who loader.Process) (policy.Verdict, <-chan struct{}) {
	return v.ask(target, who)
}

func (v gatewayView) Grant(name string, addrs []netip.Addr, ttl time.Duration) error {
	p := v.Policy()
	if v.grants.IsCrowded() {
		v.chores.evictGrants.request()
		if v.grants.Len() >= v.kernel.MaxGrants()-exactReserve && !p.ListsExactly(name) {
			return errors.New("too many names at once")
		}
	}
	// A connection may have reached the proxy under an exemption before its address was known.
	findsProxy := p.Proxy != nil && name == p.Proxy.Pattern.Base &&
		slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !v.grants.Has(name, addr) })
	err := v.grants.Add(name, addrs, boottime.Now()+ttl+dns.GrantGrace)
	if findsProxy {
		err = errors.Join(err, v.kernel.JudgeAgain())
		v.chores.revoke.request()
	}
	return err
}
