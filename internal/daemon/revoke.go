//go:build linux

package daemon

import (
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// eachSocket visits the cgroup's TCP sockets, and reports whether it saw them all.
func (d *Daemon) eachSocket(visit func(*outpost, sockets.Socket)) (complete bool) {
	complete = true
	cgroups := d.cgroup().IDs()
	for _, o := range d.outposts.all() {
		err := sockets.Each(o.ns, d.kernel, cgroups, func(socket sockets.Socket) { visit(o, socket) })
		d.warnOnce(err)
		complete = complete && err == nil
	}
	return complete
}

// revoke ends the connections that the kernel no longer lets send, and returns how many. Without
// it they would carry nothing, but hang.
func (d *Daemon) revoke() (ended int) {
	type doomed struct {
		at *outpost
		id loader.SocketID
	}
	var all []doomed
	d.eachSocket(func(o *outpost, socket sockets.Socket) {
		if socket.State.Refused() || d.isRevoked(socket) {
			all = append(all, doomed{o, socket.ID})
		}
	})
	for _, socket := range all { // not during the dump, which would then skip some
		d.destroy(socket.at, socket.id)
	}
	return len(all)
}

// isRevoked asks the programs themselves, and reports what they would.
func (d *Daemon) isRevoked(socket sockets.Socket) bool {
	state := socket.State
	if socket.Listening || state.Redirected() || !state.Judged() {
		return false
	}
	answer, err := d.kernel.AskAgain(socket.ID, state)
	if d.warnOnce(err); err != nil || answer.Verdict.Passes() {
		return false
	}
	report := loader.Event{
		Time: boottime.Now(), Process: state.Process(), Verdict: answer.Verdict, Reason: answer.Reason, Proto: policy.TCP,
		Name: state.Name(), Inbound: state.Inbound(), Socket: socket.ID, Cut: true,
	}
	if report.Name != "" {
		report.Proto = policy.TLS
	}
	d.announce(report)
	return true
}

func (d *Daemon) destroy(at *outpost, id loader.SocketID) {
	if at != nil {
		d.warnOnce(at.destroyer.Destroy(id))
	}
}

// warnOnce is warn for a failure that could recur with every connection.
func (d *Daemon) warnOnce(err error) {
	if err == nil {
		return
	}
	text := err.Error()
	if last := d.lastWarning.Swap(&text); last == nil || *last != text {
		d.warn(err)
	}
}

func (d *Daemon) grantsInUse() (inUse grants.InUse, complete bool) {
	inUse = grants.InUse{}
	complete = d.eachSocket(func(_ *outpost, socket sockets.Socket) {
		if !socket.Listening && !socket.State.Inbound() {
			inUse[grants.Key{Name: socket.State.Name(), Addr: socket.State.Destination(socket.ID).Addr()}] = true
		}
	})
	return inUse, complete
}
