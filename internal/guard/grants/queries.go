//go:build linux

package grants

import (
	"net/netip"
	"slices"

	"github.com/egressd/egressd/policy"
)

// Has reports whether there is a grant for name at addr.
func (t *Table) Has(name string, addr netip.Addr) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.grants[Key{name, addr}] != nil
}

// Name returns the name that gave addr last, or "".
func (t *Table) Name(addr netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at := t.addresses[addr]; at != nil {
		return at.latest
	}
	return ""
}

// Addresses returns the addresses that were granted to a name most recently, newest first.
func (t *Table) Addresses(name string) []netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.recent[name])
}

// Opens reports whether some name opens a TCP port at its address.
func (t *Table) Opens(to netip.AddrPort) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	at, v := t.addresses[to.Addr()], t.views[t.live]
	if at == nil || v == nil {
		return false
	}
	return slices.ContainsFunc(at.names[t.live], func(count setCount) bool {
		access := v.uses[count.set].spans.At(policy.TCP, to.Port())
		access.Inspect = false // which opens nothing
		return !access.Deny && access != policy.Access{}
	})
}

// Len is the number of grants.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.grants)
}
