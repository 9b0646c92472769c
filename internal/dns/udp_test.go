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
		r.filter.options.Local = func(string) []netip.Addr {
			<-gate // stops the reader, so that the queries gather
			return nil
		}
	})
	clients := []client{r.dial("udp"), r.dial("udp")}
	sent := make([][]*miekg.Msg, len(clients))
	clients[0].send("evil.example")
	random := rand.New(rand.NewPCG(3, 4))
	for range 40 {
		who, name := random.IntN(len(clients)), []string{"a.localhost", "longer.localhost"}[random.IntN(2)]
		for range 1 + random.IntN(4) {
			query := question(name, miekg.TypeA)
			if query.Response = random.IntN(8) == 0; !query.Response { // a response leaves a gap
				sent[who] = append(sent[who], query)
			}
			check(t, clients[who].WriteMsg(query))
		}
	}
	close(gate)
	clients[0].expect("NXDOMAIN")
	for who, c := range clients {
		for _, query := range sent[who] {
			m := c.receive()
			equal(t, "reply", []any{m.Id, m.Question, summary(m)}, []any{query.Id, query.Question, "NOERROR 127.0.0.1"})
		}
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

	b, r := newBatch(), new(request)
	b.received, b.in[0].length = 1, uint32(copy(b.queries[0][:], must(question("A.test", miekg.TypeA).Pack())))
	equal(t, "allocations", testing.AllocsPerRun(100, func() { f.answerBatch(b, r) }), 0)
	var m miekg.Msg
	check(t, m.Unpack(b.replies[0][:b.outVec[0].Len]))
	equal(t, "reply", summary(&m), "NOERROR 127.0.0.1")
}
