package policy

import (
	"slices"
	"time"
)

// deadlines holds the moments, as time since boot, at which a policy changes by itself.
type deadlines struct {
	now   time.Duration
	pause time.Duration
	rules []time.Duration // of the temporary rules
}

func (d *deadlines) add(until time.Duration) {
	if until != 0 {
		d.rules = append(d.rules, until)
	}
}

// At returns the policy as it stands at a time since boot, with no pause or temporary rule that
// has lapsed by then. Deciding through it makes a deadline hold however late any timer is.
func (p *Policy) At(now time.Duration) *Policy {
	if next := p.NextLapse(); next == 0 || now < next {
		return p
	}
	later := *p
	later.deadlines.now = now
	return &later
}

// NextLapse is when the pause or a temporary rule next ends, or zero if there is none left.
func (p *Policy) NextLapse() time.Duration {
	next := p.PauseUntil()
	for _, until := range p.deadlines.rules {
		if until > p.deadlines.now && (next == 0 || until < next) {
			next = until
		}
	}
	return next
}

// WithPause returns the same policy, paused until a time since boot; zero is no pause. A pause
// suspends everything but the floor.
func (p *Policy) WithPause(until time.Duration) *Policy {
	changed := *p
	changed.deadlines.pause = until
	return &changed
}

// Paused reports whether the policy is paused.
func (p *Policy) Paused() bool { return p.deadlines.pause > p.deadlines.now }

// PauseUntil is when the pause ends, or zero if the policy is not paused.
func (p *Policy) PauseUntil() time.Duration {
	if !p.Paused() {
		return 0
	}
	return p.deadlines.pause
}

// Current returns the rules of a list that have not lapsed.
func (p *Policy) Current(list List) []Rule {
	if p.deadlines.now == 0 {
		return p.Rules[list]
	}
	return slices.DeleteFunc(slices.Clone(p.Rules[list]), func(r Rule) bool { return r.deadline() <= p.deadlines.now })
}

// current drops the entries whose rules have lapsed. It changes the slice that it is given.
func (p *Policy) current(entries []entry) []entry {
	if p.deadlines.now == 0 {
		return entries
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return e.rule.deadline() <= p.deadlines.now })
}

func (p *Policy) dated(d Decision) Decision {
	d.Until = p.NextLapse()
	return d
}

// HoldsAt reports whether the decision still stands at a time since boot.
func (d Decision) HoldsAt(now time.Duration) bool { return d.Until == 0 || now < d.Until }
