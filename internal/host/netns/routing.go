//go:build linux

package netns

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Reach says how far packets from a namespace can go.
type Reach int

// The reaches, in rising order.
const (
	Isolated Reach = iota // only loopback
	Linked                // its neighbours, as on an internal container network
	Routed                // it has a gateway or a default route
)

const loopbackIndex = 1

// maxRoutes bounds the work that an agent can cause with a namespace of its own.
const maxRoutes = 4096

// Reach reads the namespace's routes. One that cannot be read counts as isolated.
func (ns *Namespace) Reach() Reach {
	conn, err := ns.Netlink(unix.NETLINK_ROUTE, 0)
	if err != nil {
		return Isolated
	}
	defer conn.Close()
	request := netlink.Message{Header: netlink.Header{Type: unix.RTM_GETROUTE, Flags: netlink.Request | netlink.Dump}, Data: make([]byte, unix.SizeofRtMsg)}
	if _, err := conn.Send(request); err != nil {
		return Isolated
	}
	reach, count := Isolated, 0
	for route, err := range conn.ReceiveIter() {
		if count++; err != nil || reach == Routed || count > maxRoutes {
			break
		}
		reach = max(reach, reachOf(route.Data))
	}
	return reach
}

func reachOf(route []byte) Reach {
	var header unix.RtMsg
	size, err := binary.Decode(route, binary.NativeEndian, &header)
	if err != nil || header.Type != unix.RTN_UNICAST {
		return Isolated
	}
	reach := Linked
	if header.Dst_len == 0 {
		reach = Routed
	}
	attributes, err := netlink.NewAttributeDecoder(route[size:])
	for err == nil && attributes.Next() {
		if attributes.Type() == unix.RTA_GATEWAY {
			reach = Routed
		} else if attributes.Type() == unix.RTA_OIF && attributes.Uint32() == loopbackIndex {
			return Isolated
		}
	}
	return reach
}

// Addresses returns the namespace's own addresses.
func (ns *Namespace) Addresses() (addrs []netip.Addr, err error) {
	err = ns.Do(func() error {
		found, err := net.InterfaceAddrs()
		for _, entry := range found {
			if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
				addrs = append(addrs, prefix.Addr().Unmap())
			}
		}
		return err
	})
	return addrs, err
}

// Devices returns the index of each of the namespace's first devices that are up, by name. There
// are at most limit of them.
func (ns *Namespace) Devices(limit int) (map[string]uint32, error) {
	devices := map[string]uint32{}
	return devices, ns.Do(func() error {
		found, err := net.Interfaces()
		for _, device := range found {
			if device.Flags&net.FlagUp != 0 && len(devices) < limit {
				devices[device.Name] = uint32(device.Index)
			}
		}
		return err
	})
}

// Netlink opens a netlink socket in the namespace.
func (ns *Namespace) Netlink(family int, groups uint32) (conn *netlink.Conn, err error) {
	err = ns.Do(func() error {
		conn, err = netlink.Dial(family, &netlink.Config{Groups: groups})
		return err
	})
	return conn, err
}

// AddressWatch tells when a namespace's addresses have changed.
type AddressWatch struct{ conn *netlink.Conn }

// WatchAddresses starts to note changes.
func (ns *Namespace) WatchAddresses() (AddressWatch, error) {
	conn, err := ns.Netlink(unix.NETLINK_ROUTE, unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR)
	return AddressWatch{conn}, err
}

// Wait returns true after a change, and false once the watch is closed.
func (w AddressWatch) Wait() bool {
	_, err := w.conn.Receive()
	return err == nil || errors.Is(err, unix.ENOBUFS) // too many changes to queue
}

// Close ends the watch.
func (w AddressWatch) Close() error { return w.conn.Close() }
