package dns

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

func TestBatchGivesEachClientItsOwnReplies(t *testing.T) {
	gate := make(chan struct{})
	r := newRig(t, func(r *rig) {
		r.site.Local = func(string) []netip.Addr {
			<-gate // stops the reader, so that the queries gather
			return nil
		}
	})
	clients := []client{r.dial("udp"), r.dial("udp")}
	sent := []map[uint16]string{{}, {}}
	r.dial("udp").send("evil.example")
	var id uint16
	random := rand.New(rand.NewPCG(3, 4))
	for range 40 {
		who, name := random.IntN(len(clients)), []string{"a.localhost", "longer.localhost"}[random.IntN(2)]
		for range 1 + random.IntN(4) {
			id++
			query := question(name, miekg.TypeA)
			query.Id = id
			if query.Response = random.IntN(8) == 0; !query.Response { // a response leaves a gap
				sent[who][id] = name + ". NOERROR 127.0.0.1"
			}
			check(t, clients[who].WriteMsg(query))
		}
	}
	close(gate)
	for who, c := range clients {
		got := map[uint16]string{}
		for range sent[who] {
			m := c.receive()
			got[m.Id] = m.Question[0].Name + " " + summary(m)
		}
		equal(t, "replies", got, sent[who])
	}
}

func TestCachedAnswerAllocatesNothing(t *testing.T) {
	f := New(openGuard{}, Options{Etc: t.TempDir()})
	defer f.Close()
	f.timing.now = func() time.Duration { return 0 }
	_, epoch := f.cache.reply(nil, 0)
	f.reread()
	a := fixedAnswer("a.test", miekg.TypeA, loopback)
	f.cache.store(&lookup{lookupID: lookupID{key: string(newQuestion(a.name, a.qtype)), epoch: epoch + 1}}, a.reply(maxTTL), nil, 0)

	b, r := newBatch(), &request{site: new(Site)}
	b.received, b.in[0].length = 1, uint32(copy(b.queries[0][:], must(question("A.test", miekg.TypeA).Pack())))
	equal(t, "allocations", testing.AllocsPerRun(100, func() { f.answerBatch(b, r) }), 0)
	var m miekg.Msg
	check(t, m.Unpack(b.replies[0][:b.outVec[0].Len]))
	equal(t, "reply", summary(&m), "NOERROR 127.0.0.1")
}
