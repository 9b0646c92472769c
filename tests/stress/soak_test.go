//go:build stress

package stress

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

func TestMixedLoadUnderTheRaceDetector(t *testing.T) {
	s := newScene(t)
	s.attach(built(t, raceBinary))
	s.keepWorking()
	// Tables and caches that are still filling, and what is opened on first use, would look like growth.
	s.flood("names", size(15_000, 100), stubResolver, wildcard)
	s.churn(0)
	before := s.holdings()

	s.keepTrespassing()
	for _, scheme := range []string{"http", "https"} {
		s.keepFetching(scheme, func() string { return "listed.test" })
	}
	s.keepFetching("http", func() string { return fmt.Sprintf("n%d.%s", rand.N(100), wildcard) })
	// The detector's own records grow with every goroutine that has ever run, so what counts is the
	// memory that the program has in use.
	var memory, resident []float64
	for began := time.Now(); time.Since(began) < size(10*time.Minute, 5*time.Second) && !t.Failed(); {
		s.churn(generation(1 + len(memory)))
		memory, resident = append(memory, s.status().Daemon.LiveBytes), append(resident, s.memory("RssAnon"))
	}
	s.finish()

	after := s.holdings()
	for deadline := time.Now().Add(lab.Patience); after.descriptors > before.descriptors || after.goroutines > before.goroutines; after = s.holdings() {
		if time.Now().After(deadline) {
			t.Fatalf("the daemon held %+v, and now holds %+v", before, after)
		}
	}
	t.Logf("%+v before %d rounds of churn, and %+v after", before, len(memory), after)
	if !testing.Short() && !t.Failed() { // Seconds show no trend.
		t.Logf("resident in each quarter, with the race detector's records: %.1f MB", quarterly(resident))
		wantNoGrowth(t, memory)
	}
	ended := s.guard.Daemon.Stop(syscall.SIGTERM)
	if _, report, found := strings.Cut(ended.Stderr, "WARNING: DATA RACE"); found {
		t.Fatalf("a data race:%.8000s", report)
	}
	ended.OK()
}

type holdings struct{ descriptors, goroutines int }

// holdings is the least of several looks, since any one may catch a chore at work.
func (s *scene) holdings() holdings {
	s.t.Helper()
	s.awaitNoNamespaces()
	least := holdings{math.MaxInt, math.MaxInt}
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		least = holdings{min(least.descriptors, s.descriptors()), min(least.goroutines, s.status().Daemon.Goroutines)}
	}
	return least
}

// keepFetching makes a new lookup and connection for each request.
func (s *scene) keepFetching(scheme string, host func() string) {
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		DialContext: s.guard.Dialer().DialContext, TLSClientConfig: lab.TLSConfig(""), DisableKeepAlives: true,
	}}
	s.keep(fmt.Sprintf("requests like %s://%s", scheme, host()), 4*workPause, func() error {
		const length = 100_000
		reply, err := client.Get(fmt.Sprintf("%s://%s/bytes/%d", scheme, host(), length))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if n, err := io.Copy(io.Discard, reply.Body); err != nil || n == length {
			return err
		}
		return fmt.Errorf("%s gave %s", reply.Request.URL, reply.Status)
	})
}

// churn does once each thing that makes the daemon take something and give it back.
func (s *scene) churn(g generation) {
	s.t.Helper()
	tail := s.Outside.Start(lab.Binary(), "tail", "--all", "--json")
	sandbox := s.startNamespaces(1, 20)[0]
	s.guard.Reload(g.policy()).OK()
	s.guard.Control("allow", fmt.Sprintf("brief%d.test", g), "--for", "2s").OK()
	s.flood("names", 300, stubResolver, wildcard)
	s.flood("denials", 2000, stubResolver, s.unlisted.V4)
	holder := s.holdHalfRequests(50)
	holder.Await("holding")
	s.guard.Control("explain", "listed.test").OK()
	s.status()
	sandbox.Await("answered")
	s.stopAll(tail, sandbox, holder)
}

// wantNoGrowth compares the medians of the second and the last quarter of the samples. The margin
// is for the collector, whose heap swings.
func wantNoGrowth(t *testing.T, samples []float64) {
	t.Helper()
	const margin = 1.1
	medians := quarterly(samples)
	t.Logf("in use in each quarter: %.1f MB", medians)
	if medians[3] > margin*medians[1] {
		t.Error("the daemon's memory grows")
	}
}

// quarterly returns the median of each quarter of the samples, in MB.
func quarterly(samples []float64) (medians [4]float64) {
	for i := range medians {
		quarter := slices.Sorted(slices.Values(samples[i*len(samples)/4 : (i+1)*len(samples)/4]))
		medians[i] = quarter[len(quarter)/2] / 1e6
	}
	return medians
}
