//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/kube/admission"
	"github.com/egressd/egressd/internal/kube/api"
	"github.com/egressd/egressd/internal/kube/controller"
)

const (
	// drainFor keeps the webhooks answering until the API server has stopped calling this replica.
	drainFor      = 3 * time.Second
	reviewTimeout = 30 * time.Second
	liftWithin    = 2 * time.Minute
)

func controllerCommand(s *settings) *cobra.Command {
	var pods admission.Rules
	command := clusterCommand("controller", "Admit pods and policies, and write the policies' status", func(ctx context.Context, client *api.Client) error {
		pods.Runtimes = s.runtimes
		server := &http.Server{
			Addr: ":8443", Handler: controller.Webhooks{Client: client, Cluster: s.cluster, Pods: pods}.Handler(),
			ReadTimeout: reviewTimeout, WriteTimeout: reviewTimeout, TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13},
		}
		go controller.WriteStatuses(ctx, client, s.namespace, s.log)
		failed := make(chan error, 1)
		go func() { failed <- server.ListenAndServeTLS("/tls/tls.crt", "/tls/tls.key") }()
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			time.Sleep(drainFor)
			return server.Shutdown(context.Background())
		}
	})
	command.Flags().StringVar(&pods.GateImage, "image", "", "the image of this program, for each pod's gate")
	command.Flags().StringVar(&pods.GatePullPolicy, "image-pull-policy", "IfNotPresent", "its pull policy")
	cobra.CheckErr(command.MarkFlagRequired("image"))
	return command
}

func uninstallCommand(s *settings) *cobra.Command {
	return clusterCommand("uninstall", "Wait until every node has removed its guards", func(ctx context.Context, client *api.Client) error {
		ctx, cancel := context.WithTimeout(ctx, liftWithin)
		defer cancel()
		return controller.AwaitLifted(ctx, client, s.namespace)
	})
}
