package loader

import (
	"errors"
	"math"
	"time"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/policy"
)

// Staged is a policy that lies ready in the parts of the maps that are not in force. Only its own
// Commit leads the programs there, so nothing comes of one that is aborted or forgotten.
type Staged struct {
	guard    *Guard
	settings bpf.GuardSettings
	held     []Set
}

// Stage writes a policy's address rules beside those in force, and voids any earlier Staged.
// Before Commit the caller must write what the policy says of every grant to its GrantHalf.
func (g *Guard) Stage(p *policy.Policy, daemon Daemon) (*Staged, error) {
	g.rules.mu.Lock()
	defer g.rules.mu.Unlock()
	if g.unmigrated {
		return nil, errors.New("the guard's maps are an older release's, and must be migrated first")
	}
	g.rules.staged.discard()
	s := &Staged{guard: g}
	g.rules.staged = s
	if err := s.write(p, daemon); err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

func (s *Staged) write(p *policy.Policy, daemon Daemon) error {
	_, current, err := s.guard.current()
	if err != nil {
		return err
	}
	sets := setCache{acquire: s.acquire}
	ranges, err := compileRanges(p.Ranges(), &sets)
	if err != nil {
		return err
	}
	names, err := compileNameLimits(p, &sets)
	if err != nil {
		return err
	}
	listen, err := s.acquire(p.ListenSpans())
	if err != nil {
		return err
	}
	s.settings = bpf.GuardSettings{
		PauseUntil: uint64(p.PauseUntil()), ListenSet: uint64(listen), HomeNetns: daemon.Netns, PidNamespace: daemon.PIDNamespace,
		Tag: daemon.Tag, Mode: uint8(p.Mode.Value), Lenient: toFlag(!p.Strict.Value),
		HasRules: toFlag(len(ranges) > 0), HasNameLimits: toFlag(len(names) > 0), GrantHalf: 1 - current.GrantHalf,
	}
	if device := netns.MirrorDevice(); device <= math.MaxUint16 {
		s.settings.MirrorDevice = uint16(device)
	}
	s.settings.Table, err = s.guard.stageRules(append(ranges, names...), current.Table)
	return err
}

func (s *Staged) acquire(spans policy.Spans) (Set, error) {
	set, err := s.guard.Acquire(spans)
	if err == nil {
		s.held = append(s.held, set)
	}
	return set, err
}

// GrantHalf is the index in Grant.Sets that Commit puts in force.
func (s *Staged) GrantHalf() int { return int(s.settings.GrantHalf) }

// Commit puts the rules, the settings and the grants in force, all with one write. Every open
// socket is judged again at its next packet. On an error the old policy stays.
func (s *Staged) Commit() error {
	rules := &s.guard.rules
	rules.mu.Lock()
	defer rules.mu.Unlock()
	if rules.staged != s {
		return errors.New("the staged change was aborted, or another took its place")
	}
	defer s.discard()
	if err := s.guard.switchTo(func(settings *bpf.GuardSettings) { *settings = s.settings }); err != nil {
		return err
	}
	rules.held, s.held = s.held, rules.held
	s.guard.sets.complete.Store(true)
	return nil
}

// Abort gives the change up. After Commit it does nothing.
func (s *Staged) Abort() {
	s.guard.rules.mu.Lock()
	defer s.guard.rules.mu.Unlock()
	s.discard()
}

func (s *Staged) discard() {
	if s == nil || s.guard.rules.staged != s {
		return
	}
	for _, set := range s.held {
		s.guard.Release(set)
	}
	s.guard.rules.staged, s.held = nil, nil
}

// Apply puts a policy's address rules and settings in force, and leaves the grants as they are.
func (g *Guard) Apply(p *policy.Policy, pauseUntil time.Duration, daemon Daemon) error {
	staged, err := g.Stage(p.WithPause(pauseUntil), daemon)
	if err != nil {
		return err
	}
	staged.settings.GrantHalf ^= 1 // back to the half in force, as the other was not written
	return staged.Commit()
}
