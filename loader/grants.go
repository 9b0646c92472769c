package loader

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/bpf"
)

// Grant lets the agent reach a name at one address. With no Name it is the address's shared
// grant: all that its names open together, which is what connect goes by.
type Grant struct {
	Name string
	Addr netip.Addr
	Set  Set
	// Until, as time since boot, bounds new connections. Open ones last while the grant is there.
	Until time.Duration
}

// MaxGrants is how many named grants the kernel holds.
func (g *Guard) MaxGrants() int { return int(g.maps[bpf.GuardMapGrants].MaxEntries()) }

// PutGrant adds or replaces a grant.
func (g *Guard) PutGrant(grant Grant) error {
	value := bpf.GuardGrant{Set: uint64(grant.Set), Until: uint64(grant.Until)}
	key := toGrantKey(grant.Name, grant.Addr)
	if grant.Name == "" {
		return g.maps[bpf.GuardMapSharedGrants].Put(&key.Addr, &value)
	}
	return g.maps[bpf.GuardMapGrants].Put(&key, &value)
}

// DeleteGrant removes a grant, if it is there.
func (g *Guard) DeleteGrant(name string, addr netip.Addr) error {
	if name == "" {
		return remove(g.maps[bpf.GuardMapSharedGrants], toAddress(addr))
	}
	return remove(g.maps[bpf.GuardMapGrants], toGrantKey(name, addr))
}

// Grants reads every grant, named and shared.
func (g *Guard) Grants() ([]Grant, error) {
	var grants []Grant
	add := func(name string, addr bpf.GuardAddress, value bpf.GuardGrant) {
		grants = append(grants, Grant{name, fromAddress(addr), Set(value.Set), time.Duration(value.Until)})
	}
	err := each(g.maps[bpf.GuardMapGrants], func(key bpf.GuardGrantKey, value bpf.GuardGrant) {
		add(nameIn(&key), key.Addr, value)
	})
	if err != nil {
		return nil, err
	}
	err = each(g.maps[bpf.GuardMapSharedGrants], func(addr bpf.GuardAddress, value bpf.GuardGrant) { add("", addr, value) })
	return grants, err
}

func toGrantKey(name string, addr netip.Addr) bpf.GuardGrantKey {
	key := bpf.GuardGrantKey{Addr: toAddress(addr)}
	key.NameLength = uint64(copy(key.Name[:], name))
	return key
}

func nameIn(key *bpf.GuardGrantKey) string {
	return string(key.Name[:min(key.NameLength, uint64(len(key.Name)))])
}
