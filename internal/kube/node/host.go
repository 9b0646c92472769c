//go:build linux

package node

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/policy"
)

// probeSources returns the node's network namespace, and the addresses that it calls a pod from.
// kubelet's probes come from those, whatever the CNI. Connecting a UDP socket sends nothing.
func probeSources(sandboxPID int) (*guard.Host, error) {
	host, err := netns.Of(1)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	pod, err := netns.Of(sandboxPID)
	if err != nil {
		return nil, err
	}
	defer pod.Close()
	var sources []netip.Addr
	addrs, err := pod.Addresses()
	err = errors.Join(err, host.Do(func() error {
		for _, addr := range slices.DeleteFunc(addrs, func(a netip.Addr) bool { return a.IsLoopback() || policy.InFloor(a) }) {
			if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 1))); err == nil {
				sources = append(sources, conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr())
				conn.Close()
			}
		}
		return nil
	}))
	return &guard.Host{Netns: host.Cookie, Addrs: sources}, err
}
