//go:build linux

package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	nri "github.com/containerd/nri/pkg/api"

	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/kube/admission"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/registry"
)

var errNotInCharge = errors.New("the node's daemon is starting or stopping")

// isPassing reports whether an error goes away by itself, usually within milliseconds.
func isPassing(err error) bool {
	return errors.Is(err, errNotInCharge) || errors.Is(err, api.ErrNotListed)
}

// pod is one of the node's pods, guarded or not.
type pod struct {
	api.Meta
	sandbox      atomic.Pointer[nri.PodSandbox] // the latest
	admitted     atomic.Bool                    // it has egressd's gate or lock
	ranUnguarded atomic.Bool                    // one of its own containers started with no guard
	wanted       atomic.Bool                    // it must be guarded; never unset
	outcome      atomic.Pointer[outcome]
	planned      atomic.Pointer[plan] // from which the guard reads its secrets

	mu        sync.Mutex // held while the guard changes
	labels    map[string]string
	served    *daemon.Served
	servedID  string // of the sandbox whose network the guard serves
	enforced  *plan  // nil until a plan is in force
	forgotten bool
	notices   *notices
}

// track notes a pod's sandbox. A pod has one cgroup for life, but a new sandbox whenever the old one dies.
func (n *node) track(sandbox *nri.PodSandbox) *pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.pods[sandbox.GetUid()]
	if p == nil {
		p = &pod{Meta: api.Meta{Namespace: sandbox.GetNamespace(), Name: sandbox.GetName(), UID: sandbox.GetUid()}, labels: sandbox.GetLabels()}
		p.notices = n.noticesFor(p.Meta)
		p.wanted.Store(isPinned(p.UID))
		n.pods[p.UID] = p
	}
	p.sandbox.Store(sandbox)
	return p
}

func isPinned(uid string) bool {
	return slices.ContainsFunc(podGuards(), func(e registry.Entry) bool { return podUID(e.Name) == uid })
}

// note learns from a container whether its pod passed admission.
func (p *pod) note(container *nri.Container) {
	if container.GetName() == admission.GateName || isLocked(container) {
		p.admitted.Store(true)
	}
}

// wants reports whether a pod must be guarded. An admitted pod must be even if its namespace's label
// has not reached this node, and a guarded one stays so for life.
func (n *node) wants(p *pod) bool {
	if p.admitted.Load() || n.view.isLabelled(p.Namespace) {
		p.wanted.Store(true)
	}
	return p.wanted.Load()
}

// sync brings a pod's guard up to date. It returns nil only if the pod needs no guard, or has one
// with its whole policy in force.
func (n *node) sync(p *pod) error {
	if !n.wants(p) {
		return nil
	}
	n.inCharge.RLock()
	defer n.inCharge.RUnlock()
	if !n.inCharge.is {
		return errNotInCharge
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := n.syncLocked(p)
	if errors.Is(err, errNotRunning) {
		p.outcome.Store(nil)
	} else if err != nil && !isPassing(err) {
		p.notices.warn("EgressGuardFailed", err.Error())
	}
	return err
}

func (n *node) syncLocked(p *pod) error {
	sandbox := p.sandbox.Load()
	group, pid, err := cgroupOf(sandbox)
	if p.forgotten {
		return errNotRunning
	} else if err != nil {
		return err
	}
	hasGuard := p.isServed() || isPinned(p.UID)
	if err := n.checkGuardable(sandbox); err != nil && !hasGuard {
		return fmt.Errorf("this pod cannot be guarded: %w", err)
	}
	// The runtime knows only the labels that the pod was made with.
	if current, _ := n.view.pods().Find(func(o api.Object) bool { return o.UID == p.UID }); current.UID != "" {
		p.labels = current.Labels
	}
	next, unknown := n.view.planFor(p.Namespace, p.labels)
	switch {
	case hasGuard && unknown != nil:
		return unknown // what is in force stays; only a new guard starts with the empty plan
	case hasGuard && !p.isServed() && isPassing(next.missing):
		return next.missing // the daemon before has the secret, and serves the pod meanwhile
	case !p.isServed() || p.enforced == nil || p.outcome.Load() == nil || p.servedID != sandbox.GetId() || !next.equal(*p.enforced):
		layers, warnings, fault := next.layers()
		p.enforced = nil
		p.planned.Store(&next)
		if err = n.enforce(p, group, pid, layers); err == nil {
			p.enforced, p.servedID = &next, sandbox.GetId()
			err = cmp.Or(fault, next.missing, p.served.Guard().SecretsErr())
		}
		p.outcome.Store(&outcome{next.policies, warnings, err})
	}
	return errors.Join(unknown, p.outcome.Load().err)
}
