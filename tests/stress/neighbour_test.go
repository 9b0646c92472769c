//go:build stress

package stress

import (
	"io"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// TestAHostileNeighbour has one agent take all that it can, and then changes its guard and a quiet
// one that shares its policy file. Every change must succeed. The times are logged, as they depend
// on the machine.
func TestAHostileNeighbour(t *testing.T) {
	s := newScene(t)
	s.attach(lab.Binary())
	quiet := &lab.Guard{Cgroup: s.Cgroup("quiet.slice")}
	quiet.Daemon = s.Outside.Start(lab.Binary(), "attach", "--cgroup", quiet.Name)
	quiet.Daemon.Await("guarding")
	s.World.Site("brief.test")

	hoards := []*lab.Process{
		s.agent(s.guard.Cgroup, "listeners", 17_000, "@/cc-daemon/"),
		s.hold(s.guard.Cgroup, size(10_000, 1000), "tcp", "x", 1, lab.At(s.wantGranted(), streamPort)),
	}
	for range size(100, 10) {
		hoards = append(hoards, s.agent(s.guard.Cgroup, "descriptors", 19_000))
	}
	s.awaitAll(hoards, "holding")
	s.flood("names", size(30_000, 2000), stubResolver, wildcard)
	hoards = append(hoards, s.agent(s.guard.Cgroup, "names", 10_000_000, stubResolver, wildcard, 1))

	times := map[string][]time.Duration{}
	timed := func(what string, args ...string) {
		started := time.Now()
		s.Egressd(args...).OK()
		times[what] = append(times[what], time.Since(started))
	}
	for range size(15, 3) {
		timed("an edit, on both guards", "deny", "brief.test")
		timed("an edit, on both guards", "forget", "brief.test")
		for name, guard := range map[string]*lab.Guard{"the hostile guard": s.guard, "the quiet guard": quiet} {
			timed("status of "+name, "status", "--cgroup", guard.Name)
			lookups, streams := s.lateness(guard)
			times["lookups past a deadline, "+name] = append(times["lookups past a deadline, "+name], lookups)
			times["a stream past a deadline, "+name] = append(times["a stream past a deadline, "+name], streams)
		}
	}
	s.Egressd("run", "--", "curl", "--silent", "--fail", "https://listed.test").OK()
	s.Egressd("upgrade").OK()
	quiet.Run("curl", "--silent", "--fail", "https://listed.test").OK()
	for what, all := range times {
		slices.Sort(all)
		t.Logf("%s: median %v, worst %v", what, all[len(all)/2].Round(time.Millisecond), all[len(all)-1].Round(time.Millisecond))
	}
	s.stopAll(hoards...)
	s.keepTrespassing()
	s.finish()
}

// wantGranted looks listed.test up from the guard, and returns its address.
func (s *scene) wantGranted() netip.Addr {
	s.fetch("https://listed.test").OK()
	return s.listed.V4
}

// lateness allows brief.test for a moment, and returns how long after the deadline a lookup was last
// answered, and a relayed stream was cut. The deadline is taken from before the command started.
func (s *scene) lateness(guard *lab.Guard) (lookups, streams time.Duration) {
	s.t.Helper()
	const span = 700 * time.Millisecond
	guard.Control("allow", "brief.test", "--for", "1h").OK()
	response, err := (&http.Client{Transport: &http.Transport{DialContext: guard.Dialer().DialContext}}).Get("http://brief.test/stream")
	must(s.t, err)
	defer response.Body.Close()
	conn, err := guard.Dial("udp", stubResolver)
	must(s.t, err)
	defer conn.Close()
	deadline := time.Now().Add(span)
	guard.Control("allow", "brief.test", "--for", span.String()).OK()
	cut := make(chan time.Time, 1)
	go func(stream io.Reader) {
		_, _ = io.Copy(io.Discard, stream)
		cut <- time.Now()
	}(response.Body)
	for client := (dns.Client{Timeout: lab.Patience}); ; time.Sleep(time.Millisecond) {
		asked := time.Now()
		reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("brief.test.", dns.TypeA), &dns.Conn{Conn: conn})
		if must(s.t, err); reply.Rcode == dns.RcodeNameError {
			break
		}
		if lookups = max(0, asked.Sub(deadline)); lookups > lab.Patience {
			s.t.Fatal("the rule never lapsed for lookups")
		}
	}
	select {
	case at := <-cut:
		return lookups, at.Sub(deadline)
	case <-time.After(lab.Patience):
		s.t.Fatal("the rule never lapsed for the stream")
		return 0, 0
	}
}
