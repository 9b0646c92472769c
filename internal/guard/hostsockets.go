//go:build linux

package guard

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// searchInterval is how long a new Unix socket can go unnoticed by the guard's own hooks.
const searchInterval = time.Second

// hostSockets is what the guard knows of the ways out through this machine. An agent can make them
// slow to find, so that work has goroutines of its own, which share no lock with a change.
type hostSockets struct {
	// rawHolders names what could send packets past the guard, as of the last sweep.
	rawHolders atomic.Pointer[[]string]
	addedHosts container.AddedHosts
}

// grantAddedHosts treats the containers' --add-host names as entries of the hosts file.
func (g *Guard) grantAddedHosts(p *policy.Policy) {
	g.warn(g.gateways.GrantHosts(p, g.hostSockets.addedHosts.All))
}

// watchHostSockets reports what the hooks refuse, and stands in for the hooks that the level lacks.
func (g *Guard) watchHostSockets() {
	if events, err := g.kernel.LocalEvents(); err != nil {
		g.warn(err)
	} else {
		follow(g, events, g.takeLocalEvent)
	}
	// A run's sandbox searches by itself, and holds no container. Admission sees to a pod's.
	group, level := g.cgroup(), g.kernel.Level()
	if group.IsRun() || group.InKubernetes() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	warden := container.Warden{
		Group: group, Fatal: container.Capabilities(level.FatalCapabilities()), Stopped: g.reportStopped,
		Swept: func(names []string) { g.hostSockets.rawHolders.Store(&names) },
		Hosts: &g.hostSockets.addedHosts, Met: func() { g.grantAddedHosts(g.Policy()) },
	}
	g.background(cancel, func() { g.warn(warden.Run(ctx)) })
	if level == loader.CgroupOnly && loader.Supported().UnixPaths {
		search := unixsockets.Search{Guard: group}
		g.background(cancel, func() { search.Watch(ctx, searchInterval, nil, g.nameOutsiders) })
	}
}

// nameOutsiders leaves the names that are refused as they are if the search has failed.
func (g *Guard) nameOutsiders(found []unixsockets.Socket, err error) {
	if err == nil {
		err = g.kernel.SetOutsideNames(unixsockets.OutsideNames(found))
	}
	g.warn(err)
}

func (g *Guard) takeLocalEvent(e loader.LocalEvent) {
	if e.Lost > 0 {
		g.options.Hub.Lose(e.Lost)
	}
	g.publishEvent(g.describeLocal(e))
}

func (g *Guard) describeLocal(local loader.LocalEvent) event.Event {
	e := event.Event{Time: boottime.Wall(local.Time), Verdict: local.Verdict, PID: local.PID, Comm: local.Comm, UID: local.UID, Holder: local.Holder}
	switch local.Attempt {
	case loader.UnixSocket:
		e.Reason, e.Proto, e.Host = policy.ReasonUnixSocket, policy.Unix, local.Socket
		if local.Denied {
			e.Reason = policy.ReasonDeny
			if rule := g.Policy().Decide(policy.Target{Proto: policy.Unix, Host: e.Host}).Rule; rule != nil {
				e.Rule, e.Source = rule.String(), rule.Source.String()
			}
		}
	case loader.Protocol:
		e.Reason = policy.ReasonProtocol
	case loader.Trace:
		e.Reason, e.Host = policy.ReasonEscape, "ptrace"
	case loader.CgroupMove:
		e.Reason, e.Host = policy.ReasonEscape, "cgroup"
	case loader.Capability:
		e.Reason, e.Host = policy.ReasonCapability, container.Capabilities(local.Capabilities).String()
	}
	return e
}

func (g *Guard) reportStopped(name string, pid int, held container.Capabilities, err error) {
	if err != nil {
		g.warn(fmt.Errorf("container %q holds %s, and could not be stopped: %w", name, held, err))
		return
	}
	g.publishEvent(event.Event{Reason: policy.ReasonCapability, Host: held.String(), Holder: name, PID: uint32(pid)})
}

func (g *Guard) isOwnSocket(path string) bool { return unixsockets.IsOwn(g.cgroup(), path) }

func (g *Guard) hostSocketWarnings() []string {
	if names := g.hostSockets.rawHolders.Load(); names != nil && len(*names) > 0 {
		message, fix := container.RawSocketWarning(*names)
		return []string{message + "; " + fix}
	}
	return nil
}
