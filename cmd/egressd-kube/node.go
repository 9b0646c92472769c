//go:build linux

package main

import (
	"context"
	"io"
	"os"

	"github.com/rs/zerolog/diode"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/node"
)

const maxQueuedMessages = 4096

func nodeCommand(s *settings) *cobra.Command {
	control.Version = version
	var o node.Options
	command := clusterCommand("node", "Guard the pods of this node", func(ctx context.Context, client *api.Client) error {
		o.Client, o.Cluster, o.Namespace, o.Runtimes = client, s.cluster, s.namespace, s.runtimes
		// A guard must never wait for its log.
		queue := diode.NewWriter(struct{ io.Writer }{os.Stdout}, maxQueuedMessages, 0, func(dropped int) {
			s.log.Warn().Int("messages", dropped).Msg("dropped what the runtime did not read in time")
		})
		defer queue.Close()
		o.Log = s.log.Output(queue)
		return node.Run(ctx, o)
	})
	flags := command.Flags()
	flags.StringVar(&o.Node, "node", "", "this node's name")
	flags.StringVar(&o.Pod, "pod", "", "the name of the daemon's own pod")
	flags.StringVar(&o.PodUID, "pod-uid", "", "its UID")
	flags.StringVar(&o.Metrics, "metrics", ":9464", "where to serve metrics")
	flags.BoolVar(&o.CgroupOnly, "cgroup-only", false, "load no machine-wide hooks")
	for _, name := range []string{"node", "pod", "pod-uid"} {
		cobra.CheckErr(command.MarkFlagRequired(name))
	}
	return command
}
