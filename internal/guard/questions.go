//go:build linux

package guard

import (
	"slices"
	"time"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// ask puts the question about a target that a request waits for, and reports it once a process.
// What the quiet list expects is refused with no question.
func (g *Guard) ask(target policy.Target, who loader.Process) (policy.Verdict, <-chan struct{}) {
	verdict, settled, isNews := policy.Deny, (<-chan struct{})(nil), true
	p, reason := g.Policy(), policy.ReasonUnlisted
	rule, nameable := target.Rule()
	if target.IsRequest() {
		rule, nameable = target.RequestRule()
		reason = p.Decide(target).Reason
	}
	if nameable && !p.IsQuiet(target) {
		verdict, settled, isNews = g.prompts.Ask(rule, who.PID, who.Comm)
	}
	if isNews {
		g.publish(time.Time{}, target, policy.Decision{Verdict: verdict, Reason: reason}, who)
	}
	return verdict, settled
}

// Questions lists the questions that have had no answer, oldest first.
func (g *Guard) Questions() []control.Question { return g.prompts.Questions() }

// Answer settles the open questions about a host with Allow or Deny.
func (g *Guard) Answer(host string, verdict policy.Verdict, by string) (reply control.Reply, _ error) {
	named, err := policy.ParseRule(host)
	if err != nil {
		return reply, err
	}
	rules := g.prompts.About(named)
	if err := g.setApprovals(rules, verdict == policy.Allow); err != nil {
		return reply, err
	}
	for _, rule := range rules {
		g.prompts.Answer(rule, verdict)
		reply.Answered = append(reply.Answered, rule.String())
	}
	action := event.Refuse
	if verdict == policy.Allow {
		action = event.Approve
	}
	g.recordChange(action, reply.Answered, by)
	return reply, nil
}

// setApprovals gives an approval for each question, or takes back an earlier one.
func (g *Guard) setApprovals(questions []policy.Rule, approved bool) error {
	isAsked := func(a approval) bool { return slices.Contains(questions, a.question) }
	if err := g.Policy().MayWiden(); approved && err != nil {
		return err
	}
	if !slices.ContainsFunc(g.desired().approvals, isAsked) && (!approved || len(questions) == 0) {
		return nil
	}
	_, err := g.change(func(next *state) error {
		next.desired.approvals = without(next.desired.approvals, isAsked)
		for _, question := range questions {
			if approved {
				next.desired.approvals = append(next.desired.approvals, approval{question, boottime.Now()})
			}
		}
		return nil
	})
	return err
}

// retireApprovals ends each approval whose request has had its time and has no connection left.
func (g *Guard) retireApprovals() {
	due := without(g.desired().approvals, func(a approval) bool {
		return g.prompts.StillApproves(a.question) || boottime.Now()-a.given < prompts.AnswerCovers
	})
	if len(due) == 0 {
		return
	}
	inUse, complete := g.grantsInUse()
	due = slices.DeleteFunc(due, func(a approval) bool { return g.isInUse(a.question, inUse) })
	if len(due) == 0 || !complete {
		return
	}
	_, err := g.change(func(next *state) error {
		next.desired.approvals = without(next.desired.approvals, func(a approval) bool { return slices.Contains(due, a) })
		return nil
	})
	g.warn(err)
}

func (g *Guard) isInUse(rule policy.Rule, inUse grants.InUse) bool {
	if g.gateways.Carries(func(host string) bool {
		name, addr, _ := policy.ParseHost(host)
		return rule.Prefix.Contains(addr) || name != "" && name == rule.Pattern.Base
	}) {
		return true
	}
	for key := range inUse {
		if rule.Prefix.Contains(key.Addr) {
			return true
		}
	}
	return g.grants.Uses(rule.Pattern.Base, inUse)
}
