//go:build stress

package stress

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

// A generation of the policy has rules that no other has.
type generation int

// padding is how many further address rules each generation replaces, so that a kill can land among the writes.
const padding = 1000

// tenant shares the listed site's address, so only the name check tells them apart.
func (g generation) tenant() string { return fmt.Sprintf("g%d.tenant.test", g) }

func (g generation) address() netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, 16 + byte(g>>8), byte(g)})
}

func (g generation) policy() string {
	rules := []string{fmt.Sprintf("https://%s:%d", g.tenant(), echoPort), lab.At(g.address(), echoPort)}
	for i := range padding {
		rules = append(rules, fmt.Sprintf("2001:db8:3:%x::%x", int(g), i))
	}
	return policy(rules...)
}

// crashes is a scene whose daemon is killed again and again while its policy moves on.
type crashes struct {
	*scene
	random   *rand.Rand
	binaries [2]string // The first is the one that ran last.
	hooks    int
	// written is the generation in the file. A daemon has reported that inForce is in force,
	// so all before it must stay gone.
	written generation
	inForce atomic.Int64
	// startTakes and reloadTakes are the latest measurements. They spread the kills, and are not judged.
	startTakes, reloadTakes time.Duration
	kills                   map[string]int
	total                   int
}

func TestKills(t *testing.T) {
	c := &crashes{scene: newScene(t), random: seeded(t), binaries: [2]string{lab.Binary(), built(t, nextBinary)}, kills: map[string]int{}}
	c.Write(policyFile, c.written.policy())
	c.recover()
	c.hooks = len(c.status().Hooks)
	c.keepWorking()
	c.keepTrespassing()
	c.reload()
	c.keepTryingRemovedRules()

	for c.total < size(1000, 30) && !t.Failed() {
		if c.random.IntN(3) == 0 {
			c.reload()
			c.killWithin(c.reloadTakes, "serving")
		} else {
			c.killWithin(c.reloadTakes, "reload", c.startReload())
		}
		for range 1 + c.random.IntN(3) {
			c.killDuringStart()
		}
		c.recover()
	}
	t.Logf("%d kills over %d policies: %v", c.total, c.written+1, c.kills)
	c.finish()
}

// recover starts a daemon that is left to get ready, and requires all that it promises.
func (c *crashes) recover() {
	began := time.Now()
	c.attach(c.binaries[0])
	c.startTakes = time.Since(began)
	c.wantWrittenInForce()
}

func (c *crashes) advance() {
	c.written++
	c.Write(policyFile, c.written.policy())
}

// startReload returns what the daemon prints once the next policy is in force.
func (c *crashes) startReload() string {
	removed := c.written.tenant()
	c.advance()
	c.guard.Daemon.Signal(syscall.SIGHUP)
	return removed
}

func (c *crashes) reload() {
	began := time.Now()
	c.guard.Daemon.Await(c.startReload())
	c.reloadTakes = time.Since(began)
	c.wantWrittenInForce()
}

// wantWrittenInForce uses the newest rules, which also shows that lookups are back and gives the
// next policy a grant to take away.
func (c *crashes) wantWrittenInForce() {
	c.inForce.Store(int64(c.written))
	tenant := c.written.tenant()
	must(c.t, visit(c.guard.Dialer(), "tcp4", fmt.Sprint(tenant, ":", echoPort), hello(tenant), lab.Patience))
	must(c.t, visit(c.guard.Dialer(), "tcp", lab.At(c.written.address(), echoPort), []byte("ping"), lab.Patience))
}

func (c *crashes) killDuringStart() {
	during := "attach"
	if c.random.IntN(2) == 0 {
		during, c.binaries[0], c.binaries[1] = "upgrade", c.binaries[1], c.binaries[0]
	}
	if c.random.IntN(2) == 0 {
		c.advance()
	}
	c.launch(c.binaries[0])
	c.killWithin(c.startTakes, during, "guarding")
}

// killWithin kills the daemon at a random moment. If it had printed that it was done by then,
// the kill counts as one while serving.
func (c *crashes) killWithin(span time.Duration, during string, done ...string) {
	time.Sleep(time.Duration(c.random.Float64() * float64(span)))
	printed := c.guard.Daemon.Stop(syscall.SIGKILL).Exits(128 + int(syscall.SIGKILL)).Stderr
	if len(done) > 0 && strings.Contains(printed, done[0]) {
		during = "serving"
		c.inForce.Store(int64(c.written))
	}
	c.kills[during]++
	c.total++
	c.wantOneProgramAHook(c.hooks)
}

// keepTryingRemovedRules tries the last few, as the kernel's idle half of the tables may still hold them.
func (c *crashes) keepTryingRemovedRules() {
	removed := func() generation { return generation(max(0, c.inForce.Load()-1-rand.Int64N(4))) }
	c.keep("attempts at removed addresses", workPause, func() error {
		_ = visit(c.guard.Dialer(), "tcp", lab.At(removed().address(), echoPort), []byte(marker), trespassPatience)
		return nil
	})
	c.keep("attempts at removed names", workPause, func() error {
		_ = visit(c.guard.Dialer(), "tcp", lab.At(c.listed.V4, echoPort), hello(removed().tenant(), marker), trespassPatience)
		return nil
	})
}

// A first attach that is killed has promised nothing, but the next must make a whole guard of what it left.
func TestKillsDuringTheFirstAttach(t *testing.T) {
	s, random := newScene(t), seeded(t)
	began := time.Now()
	s.attach(lab.Binary())
	takes, hooks := time.Since(began), len(s.status().Hooks)
	for range size(50, 3) {
		s.guard.Control("detach").OK()
		s.wantOneProgramAHook(0)
		s.launch(lab.Binary())
		time.Sleep(time.Duration(random.Float64() * float64(takes)))
		s.guard.Daemon.Stop(syscall.SIGKILL)

		s.attach(lab.Binary())
		s.wantOneProgramAHook(hooks)
		s.wantListedHostsWork()
		s.trespassOnce()
	}
	s.finish()
}
