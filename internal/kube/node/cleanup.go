//go:build linux

package node

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
	"github.com/egressd/egressd/internal/registry"
)

const (
	// uninstallJob is the chart's hook. While it runs, the nodes remove their guards. Deleting the
	// daemon's pods or its DaemonSet removes none.
	uninstallJob = "egressd-uninstall"
	// resumeAfter is how long after that Job's end a daemon that is still there guards again.
	resumeAfter = time.Minute
)

var errUninstalling = errors.New("egressd is being uninstalled")

// podGuards leaves out any other guards that the node has.
func podGuards() []registry.Entry {
	return slices.DeleteFunc(registry.All(), func(e registry.Entry) bool { return podUID(e.Name) == "" })
}

func isGone(cgroupName string) bool {
	group, err := cgroup.Resolve(cgroupName)
	return err == nil && group.ID == 0
}

// sweep removes the guards whose cgroups kubelet has removed, also while no daemon ran. A guard goes
// for no other reason, so neither the runtime nor the API server can lift one by mistake.
func (n *node) sweep() {
	for _, p := range n.allPods() {
		if isGone(parentOf(p.sandbox.Load())) {
			n.forget(p)
			n.changed.Raise()
		}
	}
	for _, entry := range podGuards() {
		if isGone(entry.Name) {
			if err := n.daemon.Remove(entry.Name); err != nil {
				n.Log.Warn().Err(err).Msg("cannot remove the guard of a pod that has ended")
			}
		}
	}
	n.view.forgetUnused()
}

func (n *node) isUninstalling() bool {
	job, _ := n.view.one(api.Jobs, n.Namespace, uninstallJob)
	var status struct{ Active int }
	return json.Unmarshal(job.Status, &status) == nil && status.Active > 0
}

// uninstall removes every pod's guard and says so. It then waits to be deleted.
func (n *node) uninstall(ctx context.Context) (err error) {
	for _, p := range n.allPods() {
		n.forget(p)
	}
	for _, entry := range podGuards() {
		err = errors.Join(err, registry.Detach(entry))
	}
	if err := errors.Join(err, os.RemoveAll(stateFolder)); err != nil {
		return err
	}
	n.Log.Warn().Msg("egressd is being uninstalled: this node's pods are no longer guarded")
	n.publish(resource.Report{Lifted: true})
	for seen := time.Now(); n.changed.Wait(ctx, sweepEvery); {
		if n.isUninstalling() {
			seen = time.Now()
		} else if time.Since(seen) > resumeAfter {
			return errStartAgain
		}
	}
	return nil
}
