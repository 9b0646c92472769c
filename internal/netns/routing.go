//go:build linux

package netns

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"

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

// Reach reads the namespace's routes. One that cannot be read counts as isolated.
func (ns *Namespace) Reach() Reach {
	var routes []syscall.NetlinkMessage
	_ = ns.Do(func() error {
		table, err := syscall.NetlinkRIB(unix.RTM_GETROUTE, unix.AF_UNSPEC)
		if err == nil {
			routes, err = syscall.ParseNetlinkMessage(table)
		}
		return err
	})
	reach := Isolated
	for _, route := range routes {
		reach = max(reach, reachOf(route))
	}
	return reach
}

func reachOf(route syscall.NetlinkMessage) Reach {
	const prefixLengthAt, typeAt = 1, 7 // in struct rtmsg
	attributes, err := syscall.ParseNetlinkRouteAttr(&route)
	if err != nil || route.Data[typeAt] != unix.RTN_UNICAST {
		return Isolated
	}
	reach := Linked
	if route.Data[prefixLengthAt] == 0 {
		reach = Routed
	}
	for _, attribute := range attributes {
		switch attribute.Attr.Type {
		case unix.RTA_GATEWAY:
			reach = Routed
		case unix.RTA_OIF:
			if binary.NativeEndian.Uint32(attribute.Value) == loopbackIndex {
				return Isolated
			}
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
