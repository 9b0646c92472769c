//go:build linux

// Package node is the daemon that guards the pods of one node. The container runtime tells it of
// pods through NRI, and the API server of their labels and policies.
package node

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/daemon"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
	"github.com/egressd/egressd/loader"
)

const (
	stateFolder = "/run/egressd/kubernetes"
	// sweepEvery is how often failures are tried again, and the guards of ended pods removed.
	sweepEvery = 2 * time.Second
	// syncsAtOnce keeps one slow guard from holding up a policy change for all the others.
	syncsAtOnce = 4
	// spareGuards are kept verified and ready, which is most of the work of guarding a pod.
	spareGuards = 8
)

// errStartAgain ends a daemon that has let go of the node and is needed after all. kubelet starts a new one.
var errStartAgain = errors.New("no daemon is in charge of this node any more: starting again")

// Options describe the node and the daemon's own pod.
type Options struct {
	Client                       *api.Client
	Cluster                      resource.Cluster
	Node, Namespace, Pod, PodUID string
	// Runtimes are the runtime handlers whose containers use the node's own network stack.
	Runtimes   []string
	CgroupOnly bool
	// Metrics is the address to serve them on. It opens once the running pods are guarded, so it is the probe too.
	Metrics string
	Log     zerolog.Logger
}

type node struct {
	Options
	view   *view
	daemon *daemon.Daemon

	changed, reported api.Signal
	report            atomic.Pointer[resource.Report]
	notices           chan notice
	synchronized      atomic.Bool // the runtime has listed its pods

	// inCharge is read-locked while a guard is changed, so that the daemon can let go between changes.
	inCharge struct {
		sync.RWMutex
		is bool
	}

	mu   sync.Mutex
	pods map[string]*pod // by UID
}

// Run guards the node's pods until ctx ends. The guards stay in force after it.
func Run(ctx context.Context, o Options) error {
	if err := checkNodeView(); err != nil {
		return err
	}
	err := errors.Join(keepToCgroups(o.CgroupOnly, nodeRoot+loader.CgroupOnlyFile, loader.CgroupOnlyFile), copyRoots(), os.MkdirAll(stateFolder, 0o700))
	if err != nil {
		return err
	}
	charge, err := openCharge()
	if err != nil {
		return err
	}
	defer charge.file.Close()
	n := &node{Options: o, changed: api.NewSignal(), reported: api.NewSignal(), notices: make(chan notice, nodeEventBurst), pods: map[string]*pod{}}
	n.view = &view{Options: o, ctx: ctx, changed: n.changed.Raise, watches: map[api.Query]*watch{}, policies: map[revision]*parsed{}}
	n.daemon = daemon.New(nil)
	defer n.daemon.Close()
	go n.sendNotices(ctx)
	go n.sendReports(ctx)
	go func() {
		if err := loader.KeepSpares(ctx, spareGuards); err != nil {
			n.Log.Warn().Err(err).Msg("cannot keep guards ready")
		}
	}()

	// The signal stays caught until Run returns, as the successor repeats it.
	serving, stop := signal.NotifyContext(ctx, makeWay)
	defer stop()
	err = n.serve(serving, charge)
	n.setInCharge(false)
	switch {
	case errors.Is(err, errUninstalling):
		return n.uninstall(ctx)
	case err != nil || ctx.Err() != nil:
		return err
	}
	n.Log.Info().Msg("a new daemon takes over")
	if err = charge.yield(ctx); err == nil {
		n.drain()
	}
	return err
}

// serve joins the runtime before it takes charge, so that during an upgrade no container is created
// with neither daemon listening.
func (n *node) serve(ctx context.Context, charge charge) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	go plugin{n}.stayConnected(ctx)
	started, ready := false, false
	for n.changed.Raise(); n.changed.Wait(ctx, sweepEvery); {
		if n.isUninstalling() {
			return errUninstalling
		}
		if !n.view.isKnown() || !n.synchronized.Load() {
			continue
		}
		if !started {
			if err := charge.take(); err != nil {
				return err
			}
			started = true
			n.setInCharge(true)
		}
		if settled := n.syncAll(); settled && !ready {
			if err := n.serveMetrics(); err != nil {
				return err
			}
			ready = true
			n.Log.Info().Str("version", control.Version).Msg("guarding this node's pods")
		}
		if ready {
			n.reportOutcomes()
			n.view.removeUnwatchedCopies(stateFolder) // by now every pod has the watches that it needs
		}
		n.sweep()
	}
	return nil
}

func (n *node) setInCharge(is bool) {
	n.inCharge.Lock()
	defer n.inCharge.Unlock()
	n.inCharge.is = is
}

func (n *node) allPods() []*pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.pods))
}

// syncAll brings every pod up to date, and reports whether none still waits for the API server.
// A pod that fails does not count, or one bad policy would stop an upgrade.
func (n *node) syncAll() bool {
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, p := range n.allPods() {
		syncs.Go(func() error {
			if err := n.sync(p); isPassing(err) {
				return err
			}
			return nil
		})
	}
	return syncs.Wait() == nil
}
