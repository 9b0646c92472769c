//go:build linux

package daemon

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// handler answers on one guard's control socket. It implements control.Handler.
type handler struct{ served *Served }

// Follow implements control.Handler.
func (h handler) Follow(all bool) (*event.Subscription, func()) { return h.served.Guard().Follow(all) }

// Handle implements control.Handler.
func (h handler) Handle(peer control.Peer, request control.Request) (reply control.Reply, err error) {
	g := h.served.Guard()
	if !request.Op.OnlyReads() && request.Op != control.OpRelayed {
		request.By = author(peer, request)
	}
	switch request.Op {
	case control.OpFile:
		reply.File, reply.Started = g.Files(), g.Started()
	case control.OpStatus:
		describe := g.Status
		if request.Brief {
			describe = g.BriefStatus
		}
		if reply.Status, err = describe(); err == nil {
			reply.Status.Daemon.Goroutines, reply.Status.Daemon.LiveBytes = runtime.NumGoroutine(), liveBytes()
		}
	case control.OpExplain:
		reply.Explanations, err = g.Explain(request.Targets)
	case control.OpSuggest:
		reply.Lines, err = g.Suggest(request.Since)
	case control.OpQuestions:
		reply.Questions = g.Questions()
	case control.OpReload:
		return g.Reload(request)
	case control.OpAllowFor:
		return g.AllowFor(request.Rules, request.For, request.By)
	case control.OpPause:
		return g.Pause(request.For, request.By)
	case control.OpApprove:
		return g.Answer(request.Rule, policy.Allow, request.By)
	case control.OpRefuse:
		return g.Answer(request.Rule, policy.Deny, request.By)
	case control.OpStop:
		go h.served.close(Detached)
	case control.OpUpgrade:
		if h.served.daemon.upgrade == nil {
			return reply, errors.New("this daemon is upgraded only by whatever started it")
		}
		return h.served.daemon.upgrade(h.served)
	case control.OpRelayed:
		if request.Relayed != nil {
			decision := g.Gateways().DecideForPredecessor(context.Background(), *request.Relayed)
			reply.Decision = control.Verdict{Verdict: decision.Verdict, Reason: decision.Reason, Check: decision.Check}
		}
	default:
		err = fmt.Errorf("the daemon does not know the request %q: run `egressd upgrade`, as it is older than this command", request.Op)
	}
	return reply, err
}
