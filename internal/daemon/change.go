//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/policy"
)

// change edits a copy of the intent and puts it in force. When it returns, what the new policy
// does not allow has been cut. On an error the old policy stays. It returns what changed.
func (d *Daemon) change(edit func(*intent) error) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopping.Err() != nil {
		return nil, errors.New("the daemon is ending")
	}
	liftMemoryLimit()
	defer d.limitMemory()
	next, old := d.intent, d.Policy()
	if err := edit(&next); err != nil {
		return nil, err
	}
	p, err := next.build()
	if err != nil {
		return nil, err
	}
	if !slices.Equal(next.temporary, d.intent.temporary) {
		d.warn(d.save(next.temporary))
	}
	if err := d.install(next, p); err != nil {
		return nil, errors.Join(err, d.install(d.intent, old))
	}
	d.relay.Recheck()
	d.revoke()
	d.warn(d.grants.DropRefused()) // only now, as a denied name's grant is what cuts its connections
	d.board.Withdraw(func(rule policy.Rule) bool { return isAnswered(p, rule) })

	changes := policy.Changes(old, p)
	for _, line := range changes {
		d.log.Info().Msg(line)
	}
	return changes, nil
}

// install gives a policy to every part that enforces one. The caller holds d.mu.
func (d *Daemon) install(next intent, p *policy.Policy) error {
	d.live.Store(p)
	d.limitMemory()
	if err := d.grants.Rewrite(p); err != nil {
		return err
	}
	if err := d.refreshExits(); err != nil {
		return err
	}
	d.resetFilters() // grants the hosts file, which must come before sockets are judged again
	if err := d.kernel.Apply(p, next.pauseUntil, d.identity); err != nil {
		return err
	}
	d.intent = next
	if d.nextDue != nil {
		d.nextDue.Stop()
	}
	if due := next.nextLapse(); due != policy.Forever {
		d.nextDue = time.AfterFunc(due-boottime.Now(), d.lapse)
	}
	return nil
}

// lapse catches up with the kernel, which ends a pause or a temporary rule by itself.
func (d *Daemon) lapse() {
	d.mu.Lock()
	due := d.intent.nextLapse() <= boottime.Now() && d.stopping.Err() == nil
	d.mu.Unlock()
	if due {
		_, err := d.change(func(*intent) error { return nil })
		d.warn(err)
	}
}

// Reload reads the files again. A bad file leaves the old policy in force.
func (d *Daemon) Reload(request control.Request) (reply control.Reply, err error) {
	reply.Lines, err = d.change(func(in *intent) (err error) {
		if d.readOnce {
			return fmt.Errorf("%s was read once, as others than root can change it: run the command again to use its new content", in.loaded.File)
		}
		if request.DropMode {
			in.sources.Mode = ""
		}
		if rule, err := policy.ParseRule(request.Rule); err == nil {
			denials := len(in.sources.Deny)
			if in.forget(rule); len(in.sources.Deny) < denials && d.Policy().MayWiden() != nil {
				return d.Policy().MayWiden()
			}
		}
		in.loaded, err = config.Load(in.sources)
		if reply.Warnings = in.loaded.Warnings; in.loaded.Absent {
			reply.Warnings = append(reply.Warnings, in.loaded.File+" does not exist, so none of its rules are in force")
		}
		return err
	})
	if err != nil {
		return reply, fmt.Errorf("%w\nthe old policy stays in force on %s", err, d.entry.Name)
	}
	if request.DropMode || request.Rule != "" {
		d.noteRestart()
	}
	reply.Warnings = slices.Concat(reply.Warnings, d.Policy().Warnings(), d.overruled(request.Added))
	return reply, nil
}

// overruled warns if a deny rule leaves nothing of a rule that was added to open something.
func (d *Daemon) overruled(added string) []string {
	rule, err := policy.ParseRule(added)
	if err != nil {
		return nil
	}
	for _, deny := range d.Policy().Rules[policy.DenyList] {
		if (policy.Listed{Rule: &deny, List: policy.DenyList}).Covers(policy.Listed{Rule: &rule, List: policy.AllowList}) {
			return []string{fmt.Sprintf("%s is still refused by the deny rule %s (%s), which `egressd forget` removes", rule, deny, deny.Source)}
		}
	}
	return nil
}

func (d *Daemon) allowFor(text string, duration time.Duration) (control.Reply, error) {
	rule, err := policy.ParseRule(text)
	if err != nil {
		return control.Reply{}, err
	}
	rule.Source, rule.Until = temporarySource, boottime.Now()+duration
	_, err = d.change(func(in *intent) error {
		in.temporary = append(without(in.temporary, rule.Same), rule)
		return errors.Join(d.Policy().MayWiden(), rule.Validate(policy.AllowList))
	})
	return control.Reply{Lines: []string{"+ allow " + rule.String() + untilText(duration)}, Warnings: d.overruled(text)}, err
}

func (d *Daemon) pause(duration time.Duration) ([]string, error) {
	changes, err := d.change(func(in *intent) error {
		if in.pauseUntil = 0; duration <= 0 {
			return nil
		}
		in.pauseUntil = boottime.Now() + duration
		return d.Policy().MayWiden()
	})
	if duration > 0 {
		changes = []string{"paused" + untilText(duration) + "; only the floor holds"}
	}
	return changes, err
}

func untilText(duration time.Duration) string {
	return " until " + time.Now().Add(duration).Format(time.DateTime)
}
