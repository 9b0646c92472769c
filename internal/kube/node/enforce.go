//go:build linux

package node

import (
	"errors"
	"net"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/metrics"
	"github.com/egressd/egressd/internal/gateway/dns"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// enforce puts layers in force on a pod, and serves the network of one of its processes. The caller holds p.mu.
func (n *node) enforce(p *pod, group cgroup.Group, pid int, layers []policy.Layer) error {
	if p.isServed() && p.served.Guard().Options().Group.ID != group.ID {
		p.served.Close() // kubelet has made the cgroup again, and the new one has no hooks
	}
	if !p.isServed() {
		return n.guard(p, group, pid, layers)
	}
	if err := p.served.Guard().Replace(layers, "kubernetes"); err != nil {
		return err
	}
	return p.served.Guard().Serve(pid)
}

// isServed is false again if `egressd detach` on the node has ended the guard.
func (p *pod) isServed() bool {
	if p.served == nil {
		return false
	}
	select {
	case <-p.served.Done():
		return false
	default:
		return true
	}
}

// guard makes a pod's guard, or takes over the one that it has.
func (n *node) guard(p *pod, group cgroup.Group, pid int, layers []policy.Layer) error {
	began := time.Now()
	host, err := probeSources(pid)
	if err != nil {
		return err
	}
	log, hub := n.Log.With().Str("namespace", p.Namespace).Str("pod", p.Name).Logger(), event.NewHub()
	go n.publishDenials(p.Meta, log, hub.Subscribe(false))
	served, err := n.daemon.Add(guard.Options{
		Group: group, Name: p.Namespace + "/" + p.Name, Loaded: config.Loaded{Layers: layers}, Host: host,
		Small: true, Supplied: true, TakeOver: true, OnlyServed: true, NoHistory: true, Log: log, Hub: hub,
		DNS:    dns.Options{Search: n.searchList(p.Namespace)},
		Secret: func(s policy.Secret) (string, error) { return p.planned.Load().secret(s) },
	})
	if err != nil {
		hub.Close()
		return err
	}
	go func() {
		<-served.Done()
		hub.Close()
	}()
	p.served = served
	if err := served.Guard().Serve(pid); err != nil {
		return err
	}
	line := log.Info().Dur("took", time.Since(began))
	if status, err := registry.Inspect(group.Name); err == nil {
		line.Str("enforcement", status.Enforcement)
	}
	if served.Guard().Adopted {
		line.Msg("taken over")
		return nil
	}
	line.Msg("guarded")
	if p.ranUnguarded.Load() {
		p.notices.warn("EgressGuardedLate", "The pod ran before it was guarded, and may hold capabilities that get round the guard: create it again")
	}
	return nil
}

// prepareStart returns nil only if a container may start. If the guard inspects, it also returns the
// folder that the container must see, and the container's variables.
func (n *node) prepareStart(p *pod, environ []string) (folder string, _ []string, _ error) {
	if err := n.sync(p); err != nil {
		return "", nil, err
	}
	// The kernel has the last word on whether every hook is on the pod's cgroup.
	group, _, err := cgroupOf(p.sandbox.Load())
	if err != nil {
		return "", nil, err
	}
	if enforcing, err := registry.IsEnforcing(group); !enforcing {
		return "", nil, errors.Join(errors.New("its guard is not in force"), err)
	}
	entry := registry.Entry{Name: group.Name}
	trust, err := guard.ReadTrust(entry)
	if err != nil || trust.Root == nil {
		return "", nil, err
	}
	environ, err = trust.Environ(guard.TrustFolder(entry), environ)
	return guard.TrustFolder(entry), environ, err
}

// forget stops serving a pod. Its guard stays pinned.
func (n *node) forget(p *pod) {
	n.mu.Lock()
	delete(n.pods, p.UID)
	n.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.forgotten = true; p.served != nil {
		p.served.Close()
	}
}

// drain waits for the relayed connections that stayed here when the guards were handed over.
// kubelet ends the wait when the pod's grace period is over.
func (n *node) drain() {
	for _, p := range n.allPods() {
		for p.served != nil && p.served.Lingering() {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (n *node) serveMetrics() error {
	listener, err := net.Listen("tcp", n.Metrics)
	if err != nil {
		return err
	}
	go func() {
		err := metrics.ServeAll(listener, func() (states []metrics.State) {
			for _, served := range n.daemon.Guards() {
				states = append(states, served.Guard().Metrics())
			}
			return states
		})
		n.Log.Error().Err(err).Msg("the metrics have stopped")
	}()
	return nil
}
