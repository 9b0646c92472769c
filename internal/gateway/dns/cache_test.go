package dns

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

func TestCacheEndsLongBeforeTheGrant(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 86400 A 192.0.2.1")
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.skip(time.Minute)
	m := r.expect("A.TEST", "NOERROR 192.0.2.1")
	equal(t, "owner", m.Answer[0].Header().Name, "A.TEST.")
	if left := ttl(m); left == 0 || left > maxTTL-time.Minute {
		t.Errorf("the TTL is %v after a minute", left)
	}
	equal(t, "rulings and grants", []int{r.guard.judged.len(), r.guard.granted.len()}, []int{1, 1})

	r.skip(maxTTL - time.Minute)
	r.expect("a.test", "NOERROR 192.0.2.1")
	equal(t, "rulings and grants", []int{r.guard.judged.len(), r.guard.granted.len()}, []int{2, 2})
}

func TestAbsenceIsCachedBriefly(t *testing.T) {
	r := newRig(t)
	for name, rcode := range map[string]int{"none.test": miekg.RcodeNameError, "empty.test": miekg.RcodeSuccess} {
		r.upstream.handle(name, func(w miekg.ResponseWriter, query *miekg.Msg) {
			m := new(miekg.Msg).SetRcode(query, rcode)
			m.Ns = replyTo(query, "test. 900 SOA ns.test. root.test. 1 1 1 1 900").Answer
			_ = w.WriteMsg(m)
		})
		r.expect(name, miekg.RcodeToString[rcode])
		r.upstream.set(name, "@ 60 A 192.0.2.1")
		r.expect(name, miekg.RcodeToString[rcode])
		r.skip(maxNegativeTTL)
		r.expect(name, "NOERROR 192.0.2.1")
	}
	r.expect("no-soa.test", "NXDOMAIN")
	r.upstream.set("no-soa.test", "@ 60 A 192.0.2.1")
	r.expect("no-soa.test", "NOERROR 192.0.2.1")
}

func TestResolveOnceIsNotCached(t *testing.T) {
	r := newRig(t)
	r.upstream.set("once.example", "@ 60 A 192.0.2.1")
	r.guard.rule("once.example", ResolveOnce)
	equal(t, "TTL", ttl(r.expect("once.example", "NOERROR 192.0.2.1")), 0)
	r.guard.rule("once.example", Refuse)
	r.expect("once.example", "NXDOMAIN")
}

func TestResetEmptiesTheCache(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.guard.rule("a.test", Refuse)
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.filter.Reset(nil)
	r.expect("a.test", "NXDOMAIN")
}

func TestResetDuringALookupLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 60 A 192.0.2.1")
	reached, resume := r.pauseGrants()
	c := r.dial("udp").send("a.test")
	<-reached
	r.filter.Reset(nil)
	resume()
	c.expect("NOERROR 192.0.2.1")
	r.guard.rule("a.test", Refuse)
	r.expect("a.test", "NXDOMAIN")
}

func TestDuplicatesShareALookup(t *testing.T) {
	r := newRig(t)
	handler, open := gated(t, "@ 0 A 192.0.2.1")
	r.upstream.handle("a.test", handler)
	spellings := []string{"a.test.", "A.test.", "a.TEST."}
	var clients []client
	for i, name := range spellings {
		clients = append(clients, r.dial([]string{"udp", "tcp"}[i%2]).send(name))
		clients[i].send("localhost").expect("NOERROR 127.0.0.1")
	}
	open()
	for i, c := range clients {
		equal(t, "answer", c.receive().Answer[0].String(), spellings[i]+"\t0\tIN\tA\t192.0.2.1")
	}
	equal(t, "asked", r.upstream.asked(), []string{"a.test."})
}

func TestEndlessNamesDisplaceNothingInUse(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.filter.cache.hops = newLRU[[]owner](8<<10, 8<<10)
	})
	r.upstream.handle("*", func(w miekg.ResponseWriter, query *miekg.Msg) {
		hop := fold(query.Question[0].Name) + ".example."
		answering("@ 300 CNAME "+hop, hop+" 300 TXT "+strings.Repeat(strings.Repeat("x", 250)+" ", 60))(w, query)
	})
	c := r.dial("tcp")
	ask := func(name string) int { return c.exchange(question(name, miekg.TypeTXT)).Rcode }
	r.filter.listed.Store(newNameSet([]string{"listed.test"}))
	for _, name := range append([]string{"listed.test", "used.test", "used.test"}, numbered("n%d.test", 100)...) {
		ask(name)
	}
	before := r.upstream.queries.len()
	ask("listed.test")
	ask("used.test")
	equal(t, "new upstream queries", r.upstream.queries.len()-before, 0)
	equal(t, "the listed name's hop", ask("listed.test.example"), miekg.RcodeSuccess)
	equal(t, "an old hop", ask("n1.test.example"), miekg.RcodeNameError)
	before = r.guard.judged.len()
	ask("n1.test")
	equal(t, "rulings on a displaced name", r.guard.judged.len()-before, 1)
}

func TestLRUStaysBoundedAndTrue(t *testing.T) {
	const limit = 2000
	random := rand.New(rand.NewPCG(1, 2))
	table, latest := newLRU[int](limit, limit), map[string]int{}
	for step := 1; step < 20000; step++ {
		key := strconv.Itoa(random.IntN(30))
		switch random.IntN(4) {
		case 0:
			table.remove(key)
			delete(latest, key)
		case 1:
			if got := table.get([]byte(key)); got != 0 && got != latest[key] {
				t.Fatalf("step %d: got %d, want %d", step, got, latest[key])
			}
		default:
			table.put(key, step, random.IntN(500), random.IntN(4) == 0)
			if latest[key] = step; table.peek(key) != step {
				t.Fatalf("step %d: the newest entry is gone", step)
			}
		}
		size := 0
		for _, element := range table.entries {
			size += table.at(element).size
		}
		if a, b := table.probation.size, table.protected.size; size != a+b || max(a, b) > limit {
			t.Fatalf("step %d: %d bytes are counted as %d and %d", step, size, a, b)
		}
	}
}
