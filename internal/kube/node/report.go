//go:build linux

package node

import (
	"context"
	"reflect"
	"time"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

// reportEvery bounds a node's writes to the API server while its pods come and go.
const reportEvery = time.Second

// sendReports keeps the node's NodeReport up to date. The daemon's pod owns it, so it goes with that pod.
func (n *node) sendReports(ctx context.Context) {
	var sent *resource.Report
	for n.reported.Wait(ctx, sweepEvery) {
		report := n.report.Load()
		if reflect.DeepEqual(report, sent) {
			continue
		}
		owner := api.Fields{"apiVersion": "v1", "kind": "Pod", "name": n.Pod, "uid": n.PodUID}
		err := n.Client.Apply(ctx, api.NodeReports, n.Namespace, n.Pod, api.Fields{
			"apiVersion": api.Group.String(), "kind": "NodeReport", "spec": report,
			"metadata": api.Fields{"name": n.Pod, "ownerReferences": []any{owner}},
		})
		if err == nil {
			sent = report
		} else {
			n.Log.Warn().Err(err).Msg("cannot report which policies are in force")
		}
		time.Sleep(reportEvery)
	}
}

func (n *node) reportOutcomes() {
	report := resource.Report{Policies: map[string]resource.Use{}}
	for _, p := range n.allPods() {
		if last := p.outcome.Load(); last != nil {
			last.addTo(report)
		}
	}
	n.publish(report)
}

func (n *node) publish(report resource.Report) {
	report.Node = n.Node
	n.report.Store(&report)
	n.reported.Raise()
}
