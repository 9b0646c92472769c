//go:build linux

package daemon

import (
	"slices"

	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

func isApproval(decision policy.Decision) bool {
	return decision.Rule != nil && decision.Rule.Source == approvalSource
}

// ask puts the question about a target that a request waits for, and reports it once a process.
func (d *Daemon) ask(target policy.Target, who loader.Process) (prompts.Outcome, <-chan struct{}) {
	outcome, settled, isNews := prompts.Refused, (<-chan struct{})(nil), true
	if rule, nameable := target.Rule(); nameable {
		outcome, settled, isNews = d.board.Ask(rule, who.PID, who.Comm)
	}
	if isNews {
		decision := policy.Decision{Reason: policy.ReasonUnlisted}
		if outcome == prompts.Waiting {
			decision.Verdict = policy.Ask
		}
		d.publish(target, decision, who)
	}
	return outcome, settled
}

// targetOf is what a question's rule stands for.
func targetOf(rule policy.Rule) policy.Target {
	target := policy.Target{Proto: policy.TCP, Host: rule.Pattern.Base, Addr: rule.Prefix.Addr(), Port: rule.Ports.First}
	switch {
	case rule.Scheme == policy.UDP:
		target.Proto = policy.UDP
	case rule.HasPorts():
	case rule.Kind == policy.NameRule:
		target.Port = policy.HTTPSPort
	default:
		target.Proto = policy.Other
	}
	return target
}

// isAnswered reports whether p leaves nothing to ask about a question's rule.
func isAnswered(p *policy.Policy, rule policy.Rule) bool {
	decision := p.Decide(targetOf(rule))
	return decision.Verdict != policy.Ask && !isApproval(decision)
}

// answer settles the open questions about a host, and returns them.
func (d *Daemon) answer(host string, outcome prompts.Outcome) ([]string, error) {
	named, err := policy.ParseRule(host)
	if err != nil {
		return nil, err
	}
	rules := d.board.About(named)
	if err := d.setApprovals(rules, outcome == prompts.Approved); err != nil {
		return nil, err
	}
	var answered []string
	for _, rule := range rules {
		d.board.Answer(rule, outcome)
		answered = append(answered, rule.String())
	}
	return answered, nil
}

// setApprovals gives an approval for each question, or takes back an earlier one.
func (d *Daemon) setApprovals(questions []policy.Rule, approved bool) error {
	isAsked := func(a approval) bool { return slices.Contains(questions, a.question) }
	if err := d.Policy().MayWiden(); approved && err != nil {
		return err
	}
	if !slices.ContainsFunc(d.currentIntent().approvals, isAsked) && (!approved || len(questions) == 0) {
		return nil
	}
	_, err := d.change(func(in *intent) error {
		in.approvals = without(in.approvals, isAsked)
		for _, question := range questions {
			if approved {
				in.approvals = append(in.approvals, approval{question, boottime.Now()})
			}
		}
		return nil
	})
	return err
}

// retireApprovals ends each approval whose request has had its time and has no connection left.
func (d *Daemon) retireApprovals() {
	due := without(d.currentIntent().approvals, func(a approval) bool {
		return d.board.StillApproves(a.question) || boottime.Now()-a.given < prompts.AnswerCovers
	})
	if len(due) == 0 {
		return
	}
	inUse, complete := d.grantsInUse()
	due = slices.DeleteFunc(due, func(a approval) bool { return d.isInUse(a.question, inUse) })
	if len(due) == 0 || !complete {
		return
	}
	_, err := d.change(func(in *intent) error {
		in.approvals = without(in.approvals, func(a approval) bool { return slices.Contains(due, a) })
		return nil
	})
	d.warn(err)
}

func (d *Daemon) isInUse(rule policy.Rule, inUse grants.InUse) bool {
	if d.relay.Carries(func(request relay.Request) bool {
		name, addr, _ := policy.ParseHost(request.Host)
		return rule.Prefix.Contains(addr) || name != "" && name == rule.Pattern.Base
	}) {
		return true
	}
	for key := range inUse {
		if rule.Prefix.Contains(key.Addr) {
			return true
		}
	}
	return d.grants.Uses(rule.Pattern.Base, inUse)
}
