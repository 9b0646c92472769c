package main

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
)

// liveExplainer asks a running guard.
type liveExplainer struct{ guardFlag }

// explain reports false where no guard was named and none can answer.
func (l *liveExplainer) explain(cmd *cobra.Command, targets []string) (_ []explain.Explanation, answered bool, _ error) {
	guards, err := l.all()
	around, isInside, _ := registry.Over(os.Getpid())
	if isInside && !l.given {
		guards = []registry.Entry{around}
	} else if _, isTrusted := trustedProject(cmd); isTrusted && !l.given && !slices.ContainsFunc(guards, isOwnRunHere) {
		return nil, false, nil // the question is about the next run in this project
	}
	guard, err := l.only(prefer(guards, isOwnRunHere), err)
	var reply control.Reply
	if err == nil {
		reply, err = control.Call(guard, control.Request{Op: control.OpExplain, Targets: targets})
	}
	switch {
	case l.given || isInside || err == nil: // no other policy would answer the question
	case errors.Is(err, errNoGuard):
		return nil, false, nil
	case guard.Name == "" || errors.Is(err, control.ErrNoDaemon) || errors.Is(err, fs.ErrPermission):
		tell(cmd.ErrOrStderr(), "%v; this answer is from the policy files instead", err)
		return nil, false, nil
	}
	aim := new(aims).of(event.Event{Cgroup: guard.Name})
	for i := range reply.Explanations {
		reply.Explanations[i].Aim(aim)
	}
	return reply.Explanations, true, err
}

// addProject adds the project's trusted list, if there is one, as a run in this folder would.
func (*liveExplainer) addProject(cmd *cobra.Command, flags *policyFlags) {
	flags.aim.Member = registry.IsMember(os.Geteuid())
	if p, isTrusted := trustedProject(cmd); isTrusted {
		flags.Copies, flags.aim.Project = []config.Copy{p.source()}, p.path
	}
}

func trustedProject(cmd *cobra.Command) (p project, isTrusted bool) {
	p, err := projectHere(cmd)
	if err == nil {
		_, err = p.source().Read()
	}
	return p, err == nil
}
