//go:build linux

package guard

import (
	"sync"
	"time"

	"github.com/egressd/egressd/internal/host/boottime"
)

const tick = time.Second

// chores is the guard's slow work. None of it keeps the guard shut: the kernel does that.
type chores struct {
	all []*chore

	revoke, dropLapsed, evictGrants, followCgroup, takeTraffic *chore
	// last runs when the others have ended, while the gateways are still open.
	last func()
}

func (c *chores) wait() {
	for _, each := range c.all {
		each.wait()
	}
	c.last()
}

// newChore adds a chore. It must come before startUpkeep.
func (g *Guard) newChore(every time.Duration, do func()) *chore {
	c := &chore{ctx: g.upkeep, do: do, every: every, rested: time.Now().Add(every - tick/2)}
	g.chores.all = append(g.chores.all, c)
	return c
}

func (g *Guard) planChores() {
	g.chores.revoke = g.newChore(0, g.revoke)
	g.chores.revoke.paced = true // or a series of changes would keep a core busy with the agent's sockets
	g.chores.evictGrants = g.newChore(0, g.evictGrants)
	g.chores.dropLapsed = g.newChore(tick, g.dropLapsed)
	g.chores.followCgroup = g.newChore(tick, g.followCgroup)
	g.chores.takeTraffic = g.newChore(2*tick, g.takeTraffic)
	g.chores.last = sync.OnceFunc(g.takeTraffic)
	g.newChore(tick, g.countLost)
	g.newChore(tick, g.retireApprovals)
	g.newChore(2*tick, g.followNamespaces)
	g.newChore(5*tick, func() { g.warn(g.kernel.SweepSets()) })
	g.newChore(30*tick, g.expireGrants)
}

func (g *Guard) startUpkeep() {
	g.background(g.endUpkeep, func() {
		for ticks := time.Tick(tick); ; {
			select {
			case <-g.upkeep.Done():
				return
			case <-ticks:
				for _, c := range g.chores.all {
					c.requestIfDue()
				}
			}
		}
	})
}

func (g *Guard) followNamespaces() { g.warn(g.gateways.Follow(g.cgroup().Procs)) }

func (g *Guard) expireGrants() {
	now := boottime.Now()
	if !g.grants.HasLapsed(now) {
		return
	}
	if inUse, complete := g.grantsInUse(); complete {
		g.warn(g.grants.Expire(now, inUse))
	}
}

// connectPatience is how long a client that has had its answer gets to connect, before its grant may be evicted.
const connectPatience = 100 * time.Millisecond

func (g *Guard) evictGrants() {
	if g.grants.IsCrowded() {
		g.gateways.ForgetAnswers() // or a name whose answers come from the cache would look unused
		awaitAtMost(g.upkeep.Done(), connectPatience)
		inUse, _ := g.grantsInUse()
		g.warn(g.grants.Evict(inUse))
		g.gateways.ForgetAnswers() // a cached answer may have lost its grant
	}
}
