package event

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/egressd/egressd/policy"
)

func lookup(host string) Event { return Event{Proto: policy.DNS, Host: host, Port: 53} }

// waiting returns what can be read without waiting.
func waiting(t *testing.T, s *Subscription) (events []Event) {
	t.Helper()
	for s.Ready() {
		e, err := s.Next(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, e)
	}
	return events
}

func sum(events []Event) (n uint64) {
	for _, e := range events {
		n += e.Count + e.Lost
	}
	return n
}

func expect(t *testing.T, s *Subscription, want string) {
	t.Helper()
	var got []string
	for _, e := range waiting(t, s) {
		got = append(got, e.Host+"*"+strconv.FormatUint(e.Count, 10))
	}
	if text := strings.Join(got, " "); text != want {
		t.Errorf("got %q, want %q", text, want)
	}
}

func TestFirstAtOnceAndRepeatsWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHub()
		defer h.Close()
		s := h.Subscribe(false)
		second := func() { time.Sleep(foldInterval); synctest.Wait() }
		for pid := range uint32(5) {
			e := lookup("a")
			e.PID = pid
			h.Publish(e)
		}
		h.Publish(lookup("b"))
		expect(t, s, "a*1 b*1")
		second()
		expect(t, s, "a*4")
		h.Publish(lookup("a"))
		h.Publish(lookup("b"))
		expect(t, s, "b*1") // b had gone quiet, and a had not
		second()
		expect(t, s, "a*1")
		second()
		if h.timer != nil {
			t.Error("an idle hub still wakes")
		}
	})
}

func TestJoiningInTheMiddleOfAFold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHub()
		early := h.Subscribe(false)
		for range 3 {
			h.Publish(lookup("a"))
		}
		late := h.Subscribe(false)
		h.Publish(lookup("a"))
		expect(t, late, "a*1")
		h.Publish(lookup("a"))
		h.Close()
		expect(t, early, "a*1 a*2 a*1 a*1")
		expect(t, late, "a*1")
		for _, s := range []*Subscription{early, late, h.Subscribe(true)} {
			if _, err := s.Next(t.Context()); !errors.Is(err, io.EOF) {
				t.Errorf("after Close: %v", err)
			}
		}
	})
}

type reader struct {
	sub       *Subscription
	owed, got uint64
}

func TestCountsAddUpForEveryReader(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			random, h := rand.New(rand.NewPCG(seed, 0)), NewHub()
			readers := []*reader{{sub: h.Subscribe(false)}} // the first never reads
			for range 20_000 {
				actAtRandom(t, random, h, &readers)
			}
			h.Close()
			for i, r := range readers {
				if r.got += sum(waiting(t, r.sub)); r.got != r.owed {
					t.Errorf("seed %d, reader %d: got %d of %d", seed, i, r.got, r.owed)
				}
			}
		})
	}
}

func actAtRandom(t *testing.T, random *rand.Rand, h *Hub, readers *[]*reader) {
	i := random.IntN(len(*readers))
	e := lookup(strconv.Itoa(random.IntN(1 << random.IntN(20))))
	e.Verdict, e.Count = policy.Verdict(random.IntN(4)), 1+random.Uint64N(3)
	switch action := random.IntN(2000); {
	case action == 0:
		*readers = append(*readers, &reader{sub: h.Subscribe(random.IntN(2) == 0)})
	case action == 1 && i > 0:
		(*readers)[i].sub.Close()
	case action == 2:
		time.Sleep(foldInterval)
	case action < 6 && i > 0:
		(*readers)[i].got += sum(waiting(t, (*readers)[i].sub))
	case action < 10:
		e.Lost, e.Verdict = e.Count, policy.Deny
		fallthrough
	default:
		h.Publish(e)
		for _, r := range *readers {
			if !r.sub.ended && (r.sub.all || e.Verdict != policy.Allow) {
				r.owed += e.Count
			}
		}
	}
}

func TestFloodIsBoundedAndExact(t *testing.T) {
	const publishers, each = 4, 25_000
	h := NewHub()
	stalled, live := h.Subscribe(false), h.Subscribe(false)
	var reading, publishing sync.WaitGroup
	var read uint64
	reading.Go(func() {
		for e, err := live.Next(t.Context()); err == nil; e, err = live.Next(t.Context()) {
			read += e.Count + e.Lost
		}
	})
	for range publishers {
		publishing.Go(func() {
			for i := range each {
				h.Publish(lookup(strconv.Itoa(i)))
			}
		})
	}
	publishing.Wait()
	h.Close()
	reading.Wait()
	kept := waiting(t, stalled)
	if want := uint64(publishers * each); read != want || sum(kept) != want || h.Totals().Refused() != want {
		t.Errorf("live %d, stalled %d, totals %d; want %d", read, sum(kept), h.Totals().Refused(), want)
	}
	if len(kept) != maxQueued+1 || kept[maxQueued].Lost == 0 || cap(h.folds) > 2*maxFolds {
		t.Errorf("kept %d events and room for %d folds", len(kept), cap(h.folds))
	}
}

func TestHugeHostIsCut(t *testing.T) {
	h := NewHub()
	defer h.Close()
	s := h.Subscribe(false)
	h.Publish(lookup(strings.Repeat("a", 1<<20)))
	if e := waiting(t, s)[0]; len(e.Host) > 2*maxText || policy.IsHostName(e.Host) {
		t.Errorf("a host of %d bytes, which a rule could name", len(e.Host))
	}
}

func TestNextEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := NewHub().Subscribe(true).Next(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestTotalsNeedNoReader(t *testing.T) {
	h := NewHub()
	h.Publish(Event{Verdict: policy.Ask, Proto: policy.DNS, Count: 2})
	h.Publish(Event{Reason: policy.ReasonFloor, Proto: policy.TCP})
	h.Lose(7)
	const want = `{"counts":[{"verdict":"deny","reason":"floor","proto":"tcp","count":1},` +
		`{"verdict":"ask","reason":"unlisted","proto":"dns","count":2}],"lost":7}`
	text, _ := json.Marshal(h.Totals())
	var back Totals
	if err := json.Unmarshal(text, &back); err != nil || string(text) != want || back.Refused() != 3 || back.Sum(policy.Ask) != 2 {
		t.Errorf("%s read back as %v, %v", text, back, err)
	}
}

func BenchmarkPublish(b *testing.B) {
	for name, distinct := range map[string]int{"repeats": 1, "distinct": 100_000} {
		b.Run(name, func(b *testing.B) {
			h, hosts := NewHub(), make([]string, distinct)
			defer h.Close()
			for i := range hosts {
				hosts[i] = strconv.Itoa(i) + ".example"
			}
			h.Subscribe(false)
			h.Subscribe(true)
			for i := 0; b.Loop(); i++ {
				h.Publish(lookup(hosts[i%distinct]))
			}
		})
	}
}
