//go:build linux

package guard

import (
	"context"
	"time"

	"github.com/egressd/egressd/internal/host/boottime"
)

// longestSleep bounds how late a deadline is noticed after a suspend, in which timers stand still.
const longestSleep = 50 * time.Millisecond

// keepDeadlines cuts the relayed connections that rest on a pause or a temporary rule when that
// lapses. The kernel and every new decision go by the clock themselves. It takes no lock, so no
// change can make it late.
func (g *Guard) keepDeadlines() {
	ctx, cancel := context.WithCancel(context.Background())
	g.background(cancel, func() {
		for handled := time.Duration(0); ctx.Err() == nil; {
			var due <-chan time.Time
			next, now := g.inForce.Load().policy.At(handled).NextLapse(), boottime.Now()
			if next != 0 && next <= now {
				handled = now
				g.lapse()
				continue
			} else if next != 0 {
				due = time.After(min(next-now, longestSleep))
			}
			select {
			case <-due:
			case <-g.newDeadline:
			case <-ctx.Done():
			}
		}
	})
}

func (g *Guard) lapse() {
	g.gateways.Recheck()
	go g.process.Changed()
	g.chores.revoke.request()
	g.chores.dropLapsed.request()
}

// dropLapsed tidies away the rules that no longer count.
func (g *Guard) dropLapsed() {
	if next := g.inForce.Load().policy.NextLapse(); next != 0 && next <= boottime.Now() {
		_, err := g.change(func(*state) error { return nil })
		g.warn(err)
	}
}
