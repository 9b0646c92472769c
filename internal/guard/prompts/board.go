//go:build linux

// Package prompts holds watch mode's questions until a person answers them.
package prompts

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/net/publicsuffix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/policy"
)

const (
	// Patience is how long a request is held. No answer by then means no.
	Patience = 45 * time.Second
	// listedFor keeps a question up after that, so that an approval can serve the next try.
	listedFor = 10 * time.Minute
	// AnswerCovers is how long an answer also stands for the same process, whose one request may
	// take several lookups: IPv4, IPv6, retries and search suffixes.
	AnswerCovers = 10 * time.Second
	// unusedApprovalLasts is how long an approval waits for the next try, if no request was held.
	unusedApprovalLasts = time.Minute

	// A flood fills its own program's or domain's share, and so cannot bury other questions.
	maxQuestions  = 128
	maxPerProgram = 16
	maxPerDomain  = 8
	maxAskers     = 64
)

type entry struct {
	control.Question
	rule    policy.Rule
	domain  string
	outcome policy.Verdict
	askers  []uint32
	settled chan struct{}
	timer   *time.Timer
	at      time.Time // when it was settled
	listed  bool
	unused  bool // approved, and no request has gone through yet
}

// Board holds the questions. The zero value is ready, and it is safe for concurrent use.
type Board struct {
	commands commandReader

	mu      sync.Mutex
	entries []*entry // oldest first
}

// Ask says where a process's request stands, with the verdict Ask while it waits,
// and puts its question if need be. Repeats are one
// question. The channel of a waiting request is closed when it should ask again. isNews is false
// for a repeat that the same process has made before.
func (b *Board) Ask(rule policy.Rule, pid uint32, comm string) (_ policy.Verdict, settled <-chan struct{}, isNews bool) {
	var command string
	if !b.isWaiting(rule.String()) {
		command = b.commands.read(pid) // outside the lock, which changes and status take
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetOld()
	e := b.find(rule.String())
	switch {
	case e != nil && e.outcome != policy.Ask && e.covers(pid):
		return e.outcome, nil, false
	case e == nil || e.outcome != policy.Ask:
		if e = b.open(e, rule, pid, comm); e == nil {
			return policy.Deny, nil, true
		}
		e.Command = command
	}
	isNews = !slices.Contains(e.askers, pid)
	if isNews {
		e.Count++
		e.askers = append(e.askers[max(0, len(e.askers)-maxAskers):], pid)
	}
	return policy.Ask, e.settled, isNews
}

// covers reports whether the answer stands for this process.
func (e *entry) covers(pid uint32) bool {
	if e.unused && time.Since(e.at) < unusedApprovalLasts {
		e.unused, e.at, e.askers = false, time.Now(), append(e.askers, pid)
	}
	return slices.Contains(e.askers, pid) && time.Since(e.at) < AnswerCovers
}

// open puts a question, in the place of its earlier round if it had one.
func (b *Board) open(earlier *entry, rule policy.Rule, pid uint32, comm string) *entry {
	e := &entry{rule: rule, domain: domainOf(rule), outcome: policy.Ask, settled: make(chan struct{}), listed: true}
	e.Question = control.Question{Host: rule.String(), Time: time.Now(), PID: pid, Comm: comm}
	if earlier != nil && earlier.listed {
		e.Count = earlier.Count
	}
	b.entries = slices.DeleteFunc(b.entries, func(other *entry) bool { return other == earlier })
	if !b.makeRoom(e) {
		return nil
	}
	e.timer = time.AfterFunc(Patience, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		e.settle(policy.Deny)
	})
	b.entries = append(b.entries, e)
	return e
}

// makeRoom drops, from each full share that e falls in, the oldest question that holds no request.
func (b *Board) makeRoom(e *entry) bool {
	for limit, shares := range map[int]func(*entry) bool{
		maxPerDomain:  func(other *entry) bool { return other.domain == e.domain },
		maxPerProgram: func(other *entry) bool { return other.Comm == e.Comm },
		maxQuestions:  func(*entry) bool { return true },
	} {
		size, spare := 0, -1
		for i, other := range slices.Backward(b.entries) {
			if !shares(other) {
				continue
			}
			if size++; other.outcome != policy.Ask {
				spare = i
			}
		}
		if size >= limit && spare < 0 {
			return false
		} else if size >= limit {
			b.entries = slices.Delete(b.entries, spare, spare+1)
		}
	}
	return true
}

func domainOf(rule policy.Rule) string {
	if domain, err := publicsuffix.EffectiveTLDPlusOne(rule.Pattern.Base); err == nil {
		return domain
	}
	return rule.String()
}

func (e *entry) settle(outcome policy.Verdict) {
	if e.outcome == policy.Ask {
		e.timer.Stop()
		close(e.settled)
	} else if outcome == policy.Deny {
		return
	}
	e.outcome, e.at, e.unused = outcome, time.Now(), outcome == policy.Allow
}

func (b *Board) find(host string) *entry {
	if i := slices.IndexFunc(b.entries, func(e *entry) bool { return e.Host == host }); i >= 0 {
		return b.entries[i]
	}
	return nil
}

func (b *Board) forgetOld() {
	b.entries = slices.DeleteFunc(b.entries, func(e *entry) bool { return e.outcome != policy.Ask && time.Since(e.at) > listedFor })
}

func (b *Board) isWaiting(host string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.find(host)
	return e != nil && e.outcome == policy.Ask
}

// Knows reports whether a question about this rule is open, or was lately.
func (b *Board) Knows(host string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.find(host) != nil
}

// StillApproves reports whether an approval still waits for its request, or that has only just begun.
func (b *Board) StillApproves(rule policy.Rule) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.find(rule.String())
	if e == nil || e.outcome != policy.Allow {
		return false
	}
	return time.Since(e.at) < AnswerCovers || e.unused && time.Since(e.at) < unusedApprovalLasts
}

// Questions lists the questions that have had no answer, oldest first.
func (b *Board) Questions() []control.Question {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetOld()
	var questions []control.Question
	for _, e := range b.entries {
		if e.listed {
			questions = append(questions, e.Question)
		}
	}
	return questions
}

// About returns the rules of the open questions that named covers: its own, and those for its
// host's ports if it gives none. A question about a request is covered only by its own rule.
func (b *Board) About(named policy.Rule) []policy.Rule {
	b.mu.Lock()
	defer b.mu.Unlock()
	var rules []policy.Rule
	for _, e := range b.entries {
		sameHost := e.rule.Pattern == named.Pattern && e.rule.Prefix == named.Prefix
		sameRequest := e.rule.Methods == named.Methods && e.rule.URLPath == named.URLPath
		if e.listed && sameHost && sameRequest && (!named.HasPorts() || e.rule.Ports == named.Ports) {
			rules = append(rules, e.rule)
		}
	}
	return rules
}

// Answer settles a question and takes it off the list.
func (b *Board) Answer(rule policy.Rule, outcome policy.Verdict) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.find(rule.String()); e != nil {
		e.listed = false
		e.settle(outcome)
	}
}

// Withdraw drops the questions that a new policy has answered, and wakes their requests.
func (b *Board) Withdraw(isMoot func(policy.Rule) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.entries = slices.DeleteFunc(b.entries, func(e *entry) bool {
		if !isMoot(e.rule) {
			return false
		}
		e.settle(policy.Deny)
		return true
	})
}
