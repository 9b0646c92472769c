//go:build linux

package daemon

import (
	"time"

	"github.com/egressd/egressd/internal/host/boottime"
)

const tick = time.Second

// upkeep does what no event announces. Nothing here keeps the guard shut: the kernel does that.
func (d *Daemon) upkeep() {
	chores := []struct {
		everyTicks int
		do         func()
	}{
		{1, d.countLost},
		{1, d.lapse}, // its own timer stands still during a suspend
		{1, d.followCgroup},
		{1, d.reviewMemoryLimit},
		{2, d.surveyExits},
		{2, d.surveyNamespaces},
		{1, d.retireApprovals},
		{5, func() { d.warnOnce(d.kernel.SweepSets()) }},
		{30, d.expireGrants},
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks := 0; ; {
		select {
		case <-d.stopping.Done():
			return
		case <-d.crowded:
			d.evictGrants()
		case <-d.proxyFound:
			d.revoke()
		case <-ticker.C:
			ticks++
			for _, chore := range chores {
				if ticks%chore.everyTicks == 0 {
					chore.do()
				}
			}
		}
	}
}

// wake asks upkeep for a chore, without waiting.
func wake(chore chan<- struct{}) {
	select {
	case chore <- struct{}{}:
	default:
	}
}

func (d *Daemon) surveyExits() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.warnOnce(d.refreshExits())
}

func (d *Daemon) expireGrants() {
	now := boottime.Now()
	if !d.grants.HasLapsed(now) {
		return
	}
	if inUse, complete := d.grantsInUse(); complete {
		d.warn(d.grants.Expire(now, inUse))
	}
}

func (d *Daemon) evictGrants() {
	if !d.grants.IsCrowded() {
		return
	}
	inUse, _ := d.grantsInUse()
	d.warn(d.grants.Evict(inUse))
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resetFilters() // a cached answer may have lost its grant
}
