//go:build linux

package daemon

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/policy"
)

// Handle implements control.Handler.
func (d *Daemon) Handle(request control.Request) (reply control.Reply, err error) {
	switch request.Op {
	case control.OpFile:
		reply.File = &control.PolicyFile{Path: d.currentIntent().loaded.File, ReadOnce: d.readOnce}
		reply.Started = d.started
	case control.OpStatus:
		reply.Status, err = d.status()
	case control.OpExplain:
		reply.Explanations, err = d.explain(request.Targets)
	case control.OpSuggest:
		reply.Lines, err = d.suggest(request.Since)
	case control.OpExits:
		d.surveyExits() // a sandbox is about to hide them
		reply.Lines = d.Exits()
	case control.OpQuestions:
		reply.Questions = d.board.Questions()
	case control.OpReload:
		return d.Reload(request)
	case control.OpAllowFor:
		return d.allowFor(request.Rule, request.For)
	case control.OpPause:
		reply.Lines, err = d.pause(request.For)
	case control.OpApprove:
		reply.Lines, err = d.answer(request.Rule, prompts.Approved)
	case control.OpRefuse:
		reply.Lines, err = d.answer(request.Rule, prompts.Refused)
	case control.OpStop:
		d.stop()
	case control.OpUpgrade:
		err = d.beginUpgrade()
	case control.OpRelayed:
		reply.Decision = d.answerPredecessor(*request.Relayed)
	default:
		err = fmt.Errorf("the daemon does not know the request %q: restart it, as it is older than this command", request.Op)
	}
	return reply, err
}

func (d *Daemon) currentIntent() intent {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.intent
}

func (d *Daemon) explain(targets []string) ([]explain.Explanation, error) {
	explanations, err := explain.All(d.Policy(), targets, d.ownListeners())
	for i := range explanations {
		e := &explanations[i]
		e.Cgroup = d.entry.Name
		if name := d.grants.Name(e.Addr); name != "" && e.Step == policy.StepOtherwise {
			e.Notes = append(e.Notes, "a client that goes by the name "+name+", which has this address, gets that name's verdict")
		}
	}
	return explanations, err
}

// ownListeners returns a test for whether one of the agent's TCP servers is at a target.
func (d *Daemon) ownListeners() func(policy.Target) bool {
	var listeners []netip.AddrPort
	home := d.outposts.home.ns
	d.warnOnce(sockets.Each(home, d.kernel, nil, func(socket sockets.Socket) {
		if socket.Listening {
			listeners = append(listeners, socket.ID.Local)
		}
	}))
	local, _ := home.Addresses()
	return func(t policy.Target) bool {
		if t.Proto == policy.Unix {
			return !IsExit(d.cgroup(), t.Host)
		}
		addr := policy.FoldAddr(t.Addr)
		isLocal := t.Host == "localhost" || addr.IsLoopback() || slices.Contains(local, addr)
		return isLocal && t.Proto.Transport() == policy.TCP && slices.ContainsFunc(listeners, func(at netip.AddrPort) bool {
			takesAll := at.Addr().IsUnspecified() && (at.Addr().Is6() || !addr.Is6())
			return at.Port() == t.Port && (takesAll || at.Addr() == addr || t.Host != "" && at.Addr().IsLoopback())
		})
	}
}
