package main

import (
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// liveExplainer asks a running guard.
type liveExplainer struct{ guardFlag }

// explain reports false where no guard was named and none can answer.
func (l *liveExplainer) explain(cmd *cobra.Command, targets []string) (_ []explain.Explanation, answered bool, _ error) {
	_, reply, err := l.call(control.Request{Op: control.OpExplain, Targets: targets})
	switch {
	case l.given:
	case errors.Is(err, errNoGuard):
		return nil, false, nil
	case errors.Is(err, control.ErrNoDaemon) || errors.Is(err, fs.ErrPermission):
		tell(cmd.ErrOrStderr(), "%v; this answer is from the default policy file instead", err)
		return nil, false, nil
	}
	if len(registry.List()) > 1 {
		for i := range reply.Explanations {
			reply.Explanations[i].Aim(advice.Aim{Guard: true})
		}
	}
	return reply.Explanations, true, err
}

// isOwn tells ordinary Unix sockets from those of services that would act for the agent. With no
// guard, the agent has no other socket.
func (*liveExplainer) isOwn(t policy.Target) bool {
	return t.Proto == policy.Unix && !unixsockets.IsExit(cgroup.Group{Name: "agent.slice"}, t.Host)
}
