package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

const (
	// pausePerNode spaces the rounds of status writes. A write is sent to every node that uses the
	// policy, so this holds one policy to 100 watch events a second in a cluster of any size.
	pausePerNode = 10 * time.Millisecond
	retryAfter   = 10 * time.Second
)

// WriteStatuses keeps each policy's status true to the reports in egressd's namespace, until ctx ends.
// Replicas need no leader, since they write the same.
func WriteStatuses(ctx context.Context, client *api.Client, namespace string, log zerolog.Logger) {
	changed := api.NewSignal()
	reports := client.Watch(ctx, api.Query{Resource: api.NodeReports, Namespace: namespace}, "", changed.Raise)
	policies := map[api.Resource]*api.Mirror{}
	for _, kind := range []api.Resource{api.Policies, api.ClusterPolicies} {
		policies[kind] = client.Watch(ctx, api.Query{Resource: kind}, "", changed.Raise)
	}
	for changed.Wait(ctx, retryAfter) {
		objects, err := reports.List()
		if err != nil {
			continue
		}
		nodes := resource.Reports(objects)
		for kind, mirror := range policies {
			objects, _ := mirror.List() // none until they are known
			for _, policy := range objects {
				if err := writeStatus(ctx, client, kind, policy, nodes); err != nil {
					log.Warn().Err(err).Str("policy", policy.Name).Msg("cannot write the status")
				}
			}
		}
		time.Sleep(time.Duration(max(len(nodes), 10)) * pausePerNode)
	}
}

func writeStatus(ctx context.Context, client *api.Client, kind api.Resource, policy api.Object, nodes []resource.Report) error {
	var old resource.Status
	_ = json.Unmarshal(policy.Status, &old) // a new policy has none
	if status := resource.StatusOf(policy.Meta, old, nodes); !reflect.DeepEqual(status, old) {
		return client.SetStatus(ctx, kind, policy.Meta, status)
	}
	return nil
}

// AwaitLifted returns once every node has removed its guards, which they do when they see the Job
// that calls this. If ctx ends first, the error names the nodes that have not.
func AwaitLifted(ctx context.Context, client *api.Client, namespace string) error {
	changed := api.NewSignal()
	reports := client.Watch(ctx, api.Query{Resource: api.NodeReports, Namespace: namespace}, "", changed.Raise)
	err := api.ErrNotListed
	for err != nil && changed.Wait(ctx, retryAfter) {
		var objects []api.Object
		objects, err = reports.List()
		var pending []string
		for _, report := range resource.Reports(objects) {
			if !report.Lifted {
				pending = append(pending, report.Node)
			}
		}
		if pending != nil {
			err = fmt.Errorf("guards are still pinned on %s: uninstall again once the daemon runs there, "+
				"or pass --no-hooks to leave them until the next boot", strings.Join(pending, ", "))
		}
	}
	return err
}
