//go:build linux

// Command egressd-kube is egressd for Kubernetes. The Helm chart runs it; see docs/kubernetes.md.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/resource"
)

var version = "devel"

// settings are what the commands have in common.
type settings struct {
	namespace string
	cluster   resource.Cluster
	runtimes  []string
	log       zerolog.Logger
}

func main() {
	s := &settings{log: zerolog.New(os.Stdout).Level(zerolog.InfoLevel).With().Timestamp().Logger()}
	s.cluster.APIServer = net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	root := &cobra.Command{Use: "egressd-kube", Short: "Guard the pods of a Kubernetes cluster", Version: version, SilenceErrors: true, SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	flags := root.PersistentFlags()
	flags.StringVar(&s.namespace, "namespace", "egressd", "egressd's own namespace")
	flags.StringVar(&s.cluster.Domain, "cluster-domain", "cluster.local", "the domain of the cluster's DNS")
	flags.StringSliceVar(&s.runtimes, "runtimes", nil, "the runtime classes and handlers that use the node's own network stack")
	root.AddCommand(nodeCommand(s), controllerCommand(s), uninstallCommand(s), gateCommand())

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := root.ExecuteContext(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "egressd-kube:", err)
		os.Exit(1)
	}
}

// clusterCommand is a command that talks to the API server.
func clusterCommand(name, summary string, run func(context.Context, *api.Client) error) *cobra.Command {
	return &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		client, err := api.InCluster()
		if err != nil {
			return err
		}
		return run(command.Context(), client)
	}}
}
