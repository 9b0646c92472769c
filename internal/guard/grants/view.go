//go:build linux

package grants

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// maxCached bounds a view's caches, whose keys the agent chooses.
const maxCached = 4096

// view is what one policy says of the grants. Names that match the same rules open the same ports,
// so it works those out once for each class of names, and once for each mix of them at an address.
type view struct {
	kernel   *loader.Guard
	policy   *policy.Policy
	classify func(key []byte, name string) []byte

	uses           map[loader.Set]*use
	classes, mixes map[string]*use
	key            []byte // room for a key of either
}

// use is a set that the view holds in the kernel, as long as it has users.
type use struct {
	set   loader.Set
	spans policy.Spans
	users int
}

func newView(kernel *loader.Guard, p *policy.Policy) *view {
	return &view{
		kernel: kernel, policy: p, classify: p.NameClassifier(),
		uses: map[loader.Set]*use{}, classes: map[string]*use{}, mixes: map[string]*use{},
	}
}

// holdName returns the set that a name opens, which the caller must release.
func (v *view) holdName(name string) (loader.Set, error) {
	v.key = v.classify(v.key[:0], name)
	return v.hold(v.classes, func() policy.Spans { return v.policy.NameSpans(name) })
}

// holdShared returns the set that an address's names open together, which the caller must release.
func (v *view) holdShared(names tally) (loader.Set, error) {
	v.key = v.key[:0]
	for _, count := range names {
		v.key = binary.NativeEndian.AppendUint64(v.key, uint64(count.set))
	}
	return v.hold(v.mixes, func() policy.Spans {
		all := make([]policy.Spans, len(names))
		for i, count := range names {
			all[i] = v.uses[count.set].spans
		}
		return policy.SharedSpans(all)
	})
}

// hold adds a user to the set that cache has for v.key, and calls compute only if it has none.
func (v *view) hold(cache map[string]*use, compute func() policy.Spans) (loader.Set, error) {
	u := cache[string(v.key)]
	if u == nil || u.users == 0 {
		spans := compute()
		set, err := v.kernel.Acquire(spans)
		if err != nil {
			return 0, err
		}
		if u = v.uses[set]; u != nil {
			v.kernel.Release(set)
		} else {
			u = &use{set: set, spans: spans}
			v.uses[set] = u
		}
		if len(cache) >= maxCached {
			clear(cache)
		}
		cache[string(v.key)] = u
	}
	u.users++
	return u.set, nil
}

func (v *view) release(set loader.Set) {
	u := v.uses[set]
	if u.users--; u.users == 0 {
		delete(v.uses, set)
		v.kernel.Release(set)
	}
}

// inspects reports whether a held set has any port inspected.
func (v *view) inspects(set loader.Set) bool {
	return slices.ContainsFunc(v.uses[set].spans, func(span policy.Span) bool { return span.Access.Inspect })
}

// close releases every set. It does nothing to a nil view.
func (v *view) close() {
	if v != nil {
		for set := range v.uses {
			v.kernel.Release(set)
		}
	}
}

// tally counts the names at an address by the set that each opens. It is sorted by set.
type tally []setCount

type setCount struct {
	set   loader.Set
	names int
}

// count adds one name or takes one away, and reports whether a set came or went with it.
func (t *tally) count(set loader.Set, change int) bool {
	i, found := slices.BinarySearchFunc(*t, set, func(c setCount, set loader.Set) int { return cmp.Compare(c.set, set) })
	if !found {
		*t = slices.Insert(*t, i, setCount{set, change})
		return true
	}
	if (*t)[i].names += change; (*t)[i].names == 0 {
		*t = slices.Delete(*t, i, i+1)
		return true
	}
	return false
}
