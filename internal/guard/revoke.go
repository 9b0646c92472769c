//go:build linux

package guard

import (
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// eachSocket visits the cgroup's TCP sockets, and reports whether it saw them all.
func (g *Guard) eachSocket(visit func(*gateway.Gateway, sockets.Socket)) (complete bool) {
	complete = true
	cgroups := g.cgroup().IDs()
	for _, o := range g.gateways.All() {
		err := sockets.Each(o.Namespace(), g.kernel, cgroups, func(socket sockets.Socket) { visit(o, socket) })
		g.warn(err)
		complete = complete && err == nil
	}
	return complete
}

// revoke ends the connections that the kernel no longer lets send. Without it they would
// carry nothing, but hang.
func (g *Guard) revoke() {
	type doomed struct {
		at *gateway.Gateway
		id loader.SocketID
	}
	var all []doomed
	g.eachSocket(func(o *gateway.Gateway, socket sockets.Socket) {
		if socket.State.Refused() || g.isRevoked(socket) {
			all = append(all, doomed{o, socket.ID})
		}
	})
	for _, socket := range all { // not during the dump, which would then skip some
		g.destroy(socket.at, socket.id)
	}
	g.ended.Add(int64(len(all)))
	g.warn(g.grants.DropRefused()) // only now, as a grant is what names the host of a connection that is cut
}

// isRevoked asks the programs themselves, and reports what they would.
func (g *Guard) isRevoked(socket sockets.Socket) bool {
	state := socket.State
	if socket.Listening || state.Redirected() || !state.Judged() {
		return false
	}
	answer, err := g.kernel.AskAgain(socket.ID, state)
	if g.warn(err); err != nil || answer.Verdict.Passes() {
		return false
	}
	report := loader.Event{
		Time: boottime.Now(), Process: state.Process(), Verdict: answer.Verdict, Reason: answer.Reason, Proto: policy.TCP,
		Name: state.Name(), Inbound: state.Inbound(), Socket: socket.ID, Cut: true,
	}
	if report.Name != "" {
		report.Proto = policy.TLS
	}
	g.announce(report)
	return true
}

func (g *Guard) destroy(at *gateway.Gateway, id loader.SocketID) {
	if at != nil {
		g.warn(at.Destroy(id))
	}
}

func (g *Guard) grantsInUse() (inUse grants.InUse, complete bool) {
	inUse = grants.InUse{}
	complete = g.eachSocket(func(_ *gateway.Gateway, socket sockets.Socket) {
		if !socket.Listening && !socket.State.Inbound() {
			inUse[grants.Key{Name: socket.State.Name(), Addr: socket.State.Destination(socket.ID).Addr()}] = true
		}
	})
	return inUse, complete
}
