//go:build linux

package grants

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// model is what the kernel should hold after any series of steps.
type model struct {
	table          *Table
	inForce, ready *policy.Policy
	staged         *Staged
	granted        map[Key]bool
}

var (
	someNames  = rapid.SampledFrom([]string{"a.test", "x.a.test", "y.a.test", "b1.test", "b2.test"})
	someAddrs  = []netip.Addr{shared, shared.Next(), shared.Next().Next()}
	somePorts  = []uint16{22, 23, 443}
	somePolicy = rapid.Custom(func(t *rapid.T) *policy.Policy {
		var layer policy.Layer
		for range rapid.IntRange(0, 6).Draw(t, "rules") {
			host := rapid.SampledFrom([]string{"a.test", "x.a.test", "*.a.test", "+.a.test", "b*.test", "b2.test", shared.String()}).Draw(t, "host")
			list := rapid.SampledFrom([]policy.List{policy.AllowList, policy.AllowList, policy.DenyList}).Draw(t, "list")
			must(t, layer.Add(list, fmt.Sprint(host, ":", rapid.SampledFrom(somePorts).Draw(t, "port")), policy.Source{}))
		}
		p, err := policy.New(layer)
		must(t, err)
		return p
	})
)

func TestOnlyCommitChangesAVerdict(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	m := &model{table: newTable(t), inForce: allowing(t), granted: map[Key]bool{}}
	rapid.Check(t, func(t *rapid.T) {
		m.expire(t)
		t.Repeat(map[string]func(*rapid.T){
			"add": m.add, "add more": m.add, "stage": m.stage, "commit": m.commit, "abort": m.abort, "expire": m.expire, "restart": m.restart,
			"judge again": func(t *rapid.T) { must(t, m.table.kernel.JudgeAgain()) },
			"sweep":       func(t *rapid.T) { must(t, m.table.kernel.SweepSets()) },
			"":            m.check,
		})
	})
}

func (m *model) add(t *rapid.T) {
	key := Key{someNames.Draw(t, "name"), rapid.SampledFrom(someAddrs).Draw(t, "addr")}
	must(t, m.table.Add(key.Name, []netip.Addr{key.Addr}, boottime.Now()+time.Hour))
	m.granted[key] = true
}

func (m *model) stage(t *rapid.T) {
	var err error
	m.ready = somePolicy.Draw(t, "policy")
	m.staged, err = m.table.Stage(m.ready, loader.Daemon{})
	must(t, err)
}

func (m *model) commit(t *rapid.T) {
	if m.staged == nil {
		m.stage(t)
	}
	if err := m.staged.Commit(); (err == nil) != (m.ready != nil) {
		t.Fatalf("Commit gives %v", err)
	} else if err == nil {
		m.inForce = m.ready
	}
	m.staged, m.ready = nil, nil
}

func (m *model) abort(*rapid.T) {
	if m.staged != nil {
		m.staged.Abort()
		m.ready = nil
	}
}

func (m *model) expire(t *rapid.T) {
	kept := Key{someNames.Draw(t, "name"), rapid.SampledFrom(someAddrs).Draw(t, "addr")}
	must(t, m.table.Expire(policy.Forever, InUse{kept: true}))
	m.granted = map[Key]bool{kept: m.granted[kept]}
}

// restart abandons whatever was staged, as a daemon that is killed does.
func (m *model) restart(t *rapid.T) {
	var err error
	m.table, err = Open(m.table.kernel)
	must(t, err)
	m.check(t)
	m.stage(t)
	m.check(t)
	m.commit(t)
}

func (m *model) check(t *rapid.T) {
	for _, addr := range someAddrs {
		for _, port := range somePorts {
			passes := func(name string) bool {
				return m.inForce.Decide(policy.Target{Proto: policy.TCP, Host: name, Addr: addr, Port: port}).Verdict.Passes()
			}
			want, named := false, false
			for key, granted := range m.granted {
				if granted && key.Addr == addr {
					want, named = want || passes(key.Name), true
				}
			}
			got, err := m.table.kernel.Ask(policy.TCP, netip.AddrPortFrom(addr, port), false)
			if must(t, err); got.Verdict.Passes() != (want || !named && passes("")) {
				t.Fatalf("%s port %d gives %s, with %v", addr, port, got.Verdict, m.granted)
			}
		}
	}
}

func TestReplacingANameByItsAddressHasNoGap(t *testing.T) {
	table := newTable(t, "a.test")
	must(t, table.Add("a.test", []netip.Addr{shared}, boottime.Now()+time.Hour))
	var asking sync.WaitGroup
	var asked atomic.Int32
	var done atomic.Bool
	asking.Go(func() {
		for ; !done.Load(); asked.Add(1) {
			if answer, err := table.kernel.Ask(policy.TCP, netip.AddrPortFrom(shared, 443), false); err != nil || !answer.Verdict.Passes() {
				t.Errorf("the kernel says %+v, %v", answer, err)
				done.Store(true)
			}
		}
	})
	for round := 0; !done.Load() && (round < 500 || asked.Load() < 5000); round++ {
		change(t, table, allowing(t, []string{shared.String(), "a.test"}[round%2]))
	}
	done.Store(true)
	asking.Wait()
}

// fill gives the kernel all the grants that it takes, with the longest names, each at its own address.
func fill(t fataler, table *Table) (refused func() error) {
	next := 0
	add := func() error {
		next++
		addr := netip.AddrFrom4([4]byte{198, 18 + byte(next>>16&1), byte(next >> 8), byte(next)})
		return table.Add(fmt.Sprintf("%sn%d.wild.test", strings.Repeat("a.", 115), next), []netip.Addr{addr}, boottime.Now()+time.Hour)
	}
	for table.Len() < table.kernel.MaxGrants() {
		must(t, add())
	}
	return add
}

func TestAFullTableDoesNotStopAChange(t *testing.T) {
	table := newTable(t, "*.wild.test")
	if addOneMore := fill(t, table); addOneMore() == nil {
		t.Fatal("the table is not full")
	}
	for rule, open := range map[string]bool{"*.wild.test:22": false, "*.wild.test:443": true, "other.test": false} {
		change(t, table, allowing(t, rule))
		for _, addr := range []string{"198.18.0.1:443", "198.18.127.255:443"} {
			if answer, err := table.kernel.Ask(policy.TCP, netip.MustParseAddrPort(addr), false); err != nil || answer.Verdict.Passes() != open {
				t.Errorf("under %s, %s gives %+v, %v", rule, addr, answer, err)
			}
		}
	}
}

// Each change rewrites every grant, while lookups flood and the table is searched for lapsed ones.
func BenchmarkChangeWithAFullTable(b *testing.B) {
	table := newTable(b, "*.wild.test")
	addOneMore := fill(b, table)
	var flooding sync.WaitGroup
	var done atomic.Bool
	flooding.Go(func() {
		for !done.Load() {
			for range 5000 {
				_ = addOneMore() // refused, after all the work of a lookup
			}
			table.HasLapsed(0)
		}
	})
	for round := 0; b.Loop(); round++ {
		change(b, table, allowing(b, fmt.Sprint("*.wild.test:", 1000+round)))
	}
	done.Store(true)
	flooding.Wait()
}

func BenchmarkChangeWithManyPortDenials(b *testing.B) {
	for _, size := range []int{300, 3000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			table := newTable(b, "*.wild.test")
			for i := range 1000 {
				must(b, table.Add(fmt.Sprint("n", i, ".wild.test"), []netip.Addr{shared}, boottime.Now()+time.Hour))
			}
			for round := 0; b.Loop(); round++ {
				var layer policy.Layer
				must(b, layer.Add(policy.AllowList, "*.wild.test", policy.Source{}))
				for i := range size {
					must(b, layer.Add(policy.DenyList, fmt.Sprint("*:", 2000+round+2*i), policy.Source{}))
					must(b, layer.Add(policy.AllowList, fmt.Sprintf("198.18.%d.%d", i>>8, i&255), policy.Source{}))
				}
				p, err := policy.New(layer)
				must(b, err)
				change(b, table, p)
			}
		})
	}
}
