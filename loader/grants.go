package loader

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/egressd/egressd/bpf"
)

// Grant lets the agent reach a name at one address. With no Name it is the address's shared
// grant: all that its names open together, which is what connect goes by.
type Grant struct {
	Name string
	Addr netip.Addr
	// Sets has what it opens under the policy in force, and under a staged one at Staged.GrantHalf.
	Sets [2]Set
	// Until, as time since boot, bounds new connections. Open ones last while the grant is there.
	Until time.Duration
	ID    GrantID
}

// GrantID stands for a named grant in the kernel's counts of traffic.
type GrantID uint32

// NewGrantID returns an id that the agent cannot have chosen.
func NewGrantID() GrantID { return GrantID(rand.Uint32() | 1) }

// MaxGrants is how many named grants the kernel holds.
func (g *Guard) MaxGrants() int { return int(g.maps[bpf.GuardMapGrants].MaxEntries()) }

// PutGrants adds or replaces grants. Replacing one needs no room. On an error, any of them may have
// been written.
func (g *Guard) PutGrants(grants iter.Seq[Grant]) error {
	named := batch[bpf.GuardGrantKey, bpf.GuardGrant]{to: g.maps[bpf.GuardMapGrants]}
	shared := batch[bpf.GuardAddress, bpf.GuardGrant]{to: g.maps[bpf.GuardMapSharedGrants]}
	for grant := range grants {
		value := bpf.GuardGrant{Sets: [2]uint64{uint64(grant.Sets[0]), uint64(grant.Sets[1])}, Until: uint64(grant.Until), Id: uint32(grant.ID)}
		if grant.Name == "" {
			shared.put(toAddress(grant.Addr), value)
		} else {
			named.put(toGrantKey(grant.Name, grant.Addr), value)
		}
	}
	if err := errors.Join(named.finish(), shared.finish()); err != nil {
		return fmt.Errorf("write grants: %w", err)
	}
	return nil
}

// DeleteGrant removes a grant, if it is there.
func (g *Guard) DeleteGrant(name string, addr netip.Addr) error {
	if name == "" {
		return remove(g.maps[bpf.GuardMapSharedGrants], toAddress(addr))
	}
	return remove(g.maps[bpf.GuardMapGrants], toGrantKey(name, addr))
}

// Grants reads every grant, the named ones first.
func (g *Guard) Grants() ([]Grant, error) {
	var grants []Grant
	add := func(name string, addr bpf.GuardAddress, value *bpf.GuardGrant) {
		sets := [2]Set{Set(value.Sets[0]), Set(value.Sets[1])}
		grants = append(grants, Grant{name, fromAddress(addr), sets, time.Duration(value.Until), GrantID(value.Id)})
	}
	err := errors.Join(
		eachInBatches(g.maps[bpf.GuardMapGrants].BatchLookup, func(key *bpf.GuardGrantKey, value *bpf.GuardGrant) { add(nameIn(key), key.Addr, value) }),
		eachInBatches(g.maps[bpf.GuardMapSharedGrants].BatchLookup, func(addr *bpf.GuardAddress, value *bpf.GuardGrant) { add("", *addr, value) }),
	)
	if err != nil {
		return nil, fmt.Errorf("read the grants: %w", err)
	}
	return grants, nil
}

func toGrantKey(name string, addr netip.Addr) bpf.GuardGrantKey {
	key := bpf.GuardGrantKey{Addr: toAddress(addr)}
	key.NameLength = uint64(copy(key.Name[:], name))
	return key
}

func nameIn(key *bpf.GuardGrantKey) string {
	return string(key.Name[:min(key.NameLength, uint64(len(key.Name)))])
}
