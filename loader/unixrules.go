package loader

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/bpf/machine"
	"github.com/egressd/egressd/policy"
)

// SocketRule is all that the policy says of the Unix sockets that have one name, or lie in one folder.
type SocketRule struct {
	// Denied refuses the agent's own sockets too.
	Denied bool
	// ExemptUntil is as time since boot.
	ExemptUntil time.Duration
	// Verdict is for a socket that is held outside the guard and is not exempt.
	Verdict policy.Verdict
	// Quiet refusals make no event.
	Quiet bool
	// Service takes the socket to be held outside, at the level that cannot see who holds it.
	Service bool
}

// Refuses reports whether the rule shuts a socket at that time, a pause aside.
func (r SocketRule) Refuses(outside bool, now time.Duration) bool {
	return r.Denied || outside && r.ExemptUntil <= now && !r.Verdict.Passes()
}

type (
	socketKey  = machine.HooksSocketKey
	socketRule = machine.HooksSocketRule
)

const jobBits = 64

var outcomes = map[policy.Verdict]machine.HooksOutcome{
	policy.Audit: machine.HooksOutcomeOUTCOME_AUDITED,
	policy.Allow: machine.HooksOutcomeOUTCOME_ALLOWED,
}

func verdictOf(outcome uint8) policy.Verdict {
	for verdict, o := range outcomes {
		if uint8(o) == outcome {
			return verdict
		}
	}
	return policy.Deny
}

func toSocketName(name string) (raw bpf.GuardSocketName) {
	if copy(raw.Bytes[:], name); raw.Bytes[0] == '@' {
		raw.Bytes[0] = 0
	}
	return raw
}

func fromSocketName(raw []byte) string {
	if abstract := strings.TrimRight(string(raw[1:]), "\x00"); raw[0] == 0 {
		return "@" + abstract
	}
	return unix.ByteSliceToString(raw)
}

func exactKey(name string, job uint64) socketKey {
	key := socketKey{Job: [2]uint32{uint32(job), uint32(job >> 32)}}
	key.Name.Bytes = toSocketName(name).Bytes
	key.PrefixLength = jobBits + 8*uint32(unsafe.Sizeof(key.Name))
	return key
}

// IsSocketFolder reports whether a rule's name stands for all that start with it.
func IsSocketFolder(name string) bool {
	return name == "" || name[0] == '/' && strings.HasSuffix(name, "/")
}

// SetSocketRules replaces the rules for Unix sockets. "@" starts an abstract name, a folder ends with
// "/", and "" is the default. The longest that matches decides alone.
//
// Each name goes straight from its old rule to its new one: longer rules are written first, and
// shorter ones are removed first.
func (g *Guard) SetSocketRules(rules map[string]SocketRule, pauseUntil time.Duration) error {
	wanted := make(map[socketKey]socketRule, len(rules))
	for name, rule := range rules {
		key := exactKey(name, 0)
		if IsSocketFolder(name) {
			key.PrefixLength = min(key.PrefixLength, jobBits+8*uint32(len(name)))
		}
		wanted[key] = socketRule{
			PauseUntil: uint64(pauseUntil), ExemptUntil: uint64(rule.ExemptUntil), Denied: toFlag(rule.Denied),
			Outcome: uint8(outcomes[rule.Verdict]), Quiet: toFlag(rule.Quiet), Service: toFlag(rule.Service),
		}
	}
	present, err := g.socketRules()
	if err == nil {
		err = g.writeSocketRules(present, wanted)
	}
	if err != nil {
		return fmt.Errorf("write the Unix socket rules: %w", err)
	}
	return nil
}

func (g *Guard) writeSocketRules(present, wanted map[socketKey]socketRule) error {
	trie := g.maps[bpf.GuardMapSocketRules]
	shortestFirst := func(a, b socketKey) int { return cmp.Compare(a.PrefixLength, b.PrefixLength) }
	for _, key := range slices.Backward(slices.SortedFunc(maps.Keys(wanted), shortestFirst)) {
		if old, found := present[key]; !found || old != wanted[key] {
			if err := trie.Put(&key, new(wanted[key])); err != nil {
				return err
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(present), shortestFirst) {
		if _, keep := wanted[key]; !keep {
			if err := remove(trie, key); err != nil {
				return err
			}
		}
	}
	return nil
}

// socketRules reads the guard's rules, less those that are lent to one job.
func (g *Guard) socketRules() (map[socketKey]socketRule, error) {
	rules := map[socketKey]socketRule{}
	return rules, each(g.maps[bpf.GuardMapSocketRules], func(key socketKey, rule socketRule) {
		if key.Job == [2]uint32{} {
			rules[key] = rule
		}
	})
}

func (g *Guard) endSocketPause() error {
	present, err := g.socketRules()
	wanted := maps.Clone(present)
	for key, rule := range wanted {
		rule.PauseUntil = 0
		wanted[key] = rule
	}
	return errors.Join(err, g.writeSocketRules(present, wanted))
}

// SocketRuleFor returns the rule in force for a name. With none, or on any failure, it is one that refuses.
func (g *Guard) SocketRuleFor(name string) SocketRule {
	var rule socketRule
	_ = g.maps[bpf.GuardMapSocketRules].Lookup(new(exactKey(name, 0)), &rule)
	return SocketRule{
		Denied: rule.Denied != 0, ExemptUntil: time.Duration(rule.ExemptUntil),
		Verdict: verdictOf(rule.Outcome), Quiet: rule.Quiet != 0, Service: rule.Service != 0,
	}
}

// NamedSockets lists the names and folders that have a rule of their own.
func (g *Guard) NamedSockets() (names []string, err error) {
	rules, err := g.socketRules()
	for key := range rules {
		if key.PrefixLength > jobBits {
			names = append(names, fromSocketName(key.Name.Bytes[:]))
		}
	}
	return names, err
}

// LendSockets exempts names for the processes of one cgroup in the guard, and for no other. It first
// takes back what was lent to any cgroup for which exists is false.
func (g *Guard) LendSockets(job uint64, names []string, exists func(job uint64) bool) error {
	trie := g.maps[bpf.GuardMapSocketRules]
	err := removeWhere(trie, func(key socketKey, _ socketRule) bool {
		id := uint64(key.Job[0]) | uint64(key.Job[1])<<32
		return id != 0 && !exists(id)
	})
	for _, name := range names {
		err = errors.Join(err, trie.Put(new(exactKey(name, job)), &socketRule{}))
	}
	return err
}

// maxOutsideNames leaves room in outside_names for the old names beside the new, and for a second writer.
const maxOutsideNames = 1 << 12

// SetOutsideNames tells the guard's own hooks which names belong to sockets outside it, and who holds
// each. Those past the table's size are left out.
func (g *Guard) SetOutsideNames(listeners []Listener) error {
	wanted := map[bpf.GuardSocketName]bpf.GuardHolder{}
	for _, l := range listeners[:min(len(listeners), maxOutsideNames)] {
		var holder bpf.GuardHolder
		copy(holder.Name[:], l.Holder)
		wanted[toSocketName(l.Name)] = holder
	}
	return replace(g.maps[bpf.GuardMapOutsideNames], wanted, func(bpf.GuardSocketName) bool { return true })
}
