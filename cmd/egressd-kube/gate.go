//go:build linux

package main

import (
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
)

// gateCommand is a pod's first container. Nothing else runs in the pod yet, so only a guard, which
// sends port 53 to its daemon, can make a connection to that port on loopback succeed.
func gateCommand() *cobra.Command {
	const poll = 100 * time.Millisecond
	return &cobra.Command{Use: "gate", Short: "Wait until this pod is guarded", Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		for first := true; command.Context().Err() == nil; first = false {
			if conn, err := net.DialTimeout("tcp", "127.0.0.1:53", time.Second); err == nil {
				return conn.Close()
			}
			if first {
				fmt.Println("Waiting for egressd's daemon on this node to guard the pod.")
			}
			time.Sleep(poll)
		}
		return command.Context().Err()
	}}
}
