//go:build linux

// Package sockets finds a guard's open connections, and ends them.
package sockets

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
)

// From linux/inet_diag.h and linux/sock_diag.h.
const (
	requestStorages = 2  // INET_DIAG_REQ_SK_BPF_STORAGES
	requestMapFD    = 1  // SK_DIAG_BPF_STORAGE_REQ_MAP_FD
	replyInfo       = 2  // INET_DIAG_INFO
	replyStorages   = 20 // INET_DIAG_SK_BPF_STORAGES
	replyCgroup     = 21 // INET_DIAG_CGROUP_ID
	replyStorage    = 1  // SK_DIAG_BPF_STORAGE
	replyValue      = 3  // SK_DIAG_BPF_STORAGE_MAP_VALUE

	// Sockets in the other states are not whole, and have no storage.
	liveStates = 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_FIN_WAIT1 |
		1<<unix.BPF_TCP_FIN_WAIT2 | 1<<unix.BPF_TCP_CLOSE_WAIT | 1<<unix.BPF_TCP_LAST_ACK |
		1<<unix.BPF_TCP_CLOSING | 1<<unix.BPF_TCP_LISTEN
)

// wireID is struct inet_diag_sockid.
type wireID struct {
	LocalPort, PeerPort [2]byte
	Local, Peer         [16]byte
	Device              uint32
	Cookie              [2]uint32
}

// wireRequest is struct inet_diag_req_v2.
type wireRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              wireID
}

// wireSocket is struct inet_diag_msg.
type wireSocket struct {
	Family, State, _, _ uint8
	ID                  wireID
	_                   [5]uint32
}

// Socket is a TCP socket of the guard.
type Socket struct {
	ID        loader.SocketID
	State     *loader.SocketState
	Listening bool
	// Sent is the payload that the peer has acknowledged, and Received what has come from it.
	Sent, Received uint64
}

// Each visits the guard's TCP sockets in one namespace: those that the programs have seen, and
// any other in the cgroups with these ids.
func Each(ns *netns.Namespace, guard *loader.Guard, cgroups []uint64, visit func(Socket)) error {
	conn, err := ns.Netlink(unix.NETLINK_SOCK_DIAG, 0)
	if err != nil {
		return fmt.Errorf("list sockets: %w", err)
	}
	defer conn.Close()
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if err := dump(conn, family, guard.SocketStorage(), cgroups, visit); err != nil {
			return fmt.Errorf("list sockets (CONFIG_INET_DIAG): %w", err)
		}
	}
	return nil
}

func dump(conn *netlink.Conn, family uint8, storage int, cgroups []uint64, visit func(Socket)) error {
	attributes := netlink.NewAttributeEncoder()
	attributes.Nested(requestStorages, func(maps *netlink.AttributeEncoder) error {
		maps.Uint32(requestMapFD, uint32(storage))
		return nil
	})
	encoded, err := attributes.Encode()
	if err != nil {
		return err
	}
	request := message(unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, wireRequest{Family: family, Extensions: 1 << (replyInfo - 1), States: liveStates})
	request.Data = append(request.Data, encoded...)
	if _, err := conn.Send(request); err != nil {
		return err
	}
	for reply, err := range conn.ReceiveIter() {
		if err != nil {
			return err
		}
		if socket, ours := parseSocket(reply.Data, cgroups); ours {
			visit(socket)
		}
	}
	return nil
}

func parseSocket(data []byte, cgroups []uint64) (Socket, bool) {
	var wire wireSocket
	size, err := binary.Decode(data, binary.NativeEndian, &wire)
	if err != nil {
		return Socket{}, false
	}
	state, err := loader.ParseSocketState(findAttribute(data[size:], replyStorages, replyStorage, replyValue))
	if err != nil {
		if id := findAttribute(data[size:], replyCgroup); len(id) != 8 || !slices.Contains(cgroups, binary.NativeEndian.Uint64(id)) {
			return Socket{}, false
		}
		state = new(loader.SocketState)
	}
	ipv4 := wire.Family == unix.AF_INET
	sent, received := payloadIn(findAttribute(data[size:], replyInfo), wire.State, state.Inbound())
	return Socket{State: state, Listening: wire.State == unix.BPF_TCP_LISTEN, Sent: sent, Received: received, ID: loader.SocketID{
		Local:  fromWire(wire.ID.Local, wire.ID.LocalPort, ipv4),
		Peer:   fromWire(wire.ID.Peer, wire.ID.PeerPort, ipv4),
		Cookie: uint64(wire.ID.Cookie[0]) | uint64(wire.ID.Cookie[1])<<32,
		Device: wire.ID.Device, IPv4: ipv4,
	}}, true
}

// payloadIn reads a struct tcp_info, whose totals count a byte for a client's SYN and for each FIN.
func payloadIn(info []byte, state uint8, inbound bool) (sent, received uint64) {
	const ackedAt, receivedAt = unsafe.Offsetof(unix.TCPInfo{}.Bytes_acked), unsafe.Offsetof(unix.TCPInfo{}.Bytes_received)
	if len(info) < int(receivedAt)+8 {
		return 0, 0
	}
	sent, received = binary.NativeEndian.Uint64(info[ackedAt:]), binary.NativeEndian.Uint64(info[receivedAt:])
	if !inbound {
		sent -= min(sent, 1)
	}
	switch state {
	case unix.BPF_TCP_FIN_WAIT2:
		sent -= min(sent, 1)
	case unix.BPF_TCP_CLOSE_WAIT, unix.BPF_TCP_CLOSING, unix.BPF_TCP_LAST_ACK:
		received -= min(received, 1)
	}
	return sent, received
}

// findAttribute follows a path of nested attributes. The library's decoder copies each one that it
// passes, and with thousands of sockets that garbage slows the whole daemon.
func findAttribute(data []byte, path ...uint16) []byte {
	for len(path) > 0 {
		if len(data) < unix.NLA_HDRLEN {
			return nil
		}
		size, kind := int(binary.NativeEndian.Uint16(data)), binary.NativeEndian.Uint16(data[2:])&^unix.NLA_F_NESTED
		switch {
		case size < unix.NLA_HDRLEN || size > len(data):
			return nil
		case kind == path[0]:
			data, path = data[unix.NLA_HDRLEN:size], path[1:]
		default:
			data = data[min(len(data), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
		}
	}
	return data
}

// Destroyer ends connections in one namespace.
type Destroyer struct{ conn *netlink.Conn }

// NewDestroyer opens a Destroyer.
func NewDestroyer(ns *netns.Namespace) (Destroyer, error) {
	conn, err := ns.Netlink(unix.NETLINK_SOCK_DIAG, 0)
	return Destroyer{conn}, err
}

// Destroy makes every call on a socket fail at once, and resets its connection. A socket that is
// gone already is no error.
func (d Destroyer) Destroy(id loader.SocketID) error {
	request := wireRequest{Family: unix.AF_INET6, ID: wireID{Device: id.Device, Cookie: [2]uint32{uint32(id.Cookie), uint32(id.Cookie >> 32)}}}
	if id.IPv4 {
		request.Family = unix.AF_INET
	}
	request.ID.Local, request.ID.LocalPort = toWire(id.Local, id.IPv4)
	request.ID.Peer, request.ID.PeerPort = toWire(id.Peer, id.IPv4)
	_, err := d.conn.Execute(message(unix.SOCK_DESTROY, netlink.Acknowledge, request))
	if err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
		return nil
	}
	return fmt.Errorf("end a refused connection, which will hang instead (CONFIG_INET_DIAG_DESTROY): %w", err)
}

// Close releases the Destroyer.
func (d Destroyer) Close() error { return d.conn.Close() }

func message(kind netlink.HeaderType, flags netlink.HeaderFlags, request wireRequest) netlink.Message {
	request.Protocol = unix.IPPROTO_TCP
	var data bytes.Buffer
	_ = binary.Write(&data, binary.NativeEndian, request) // a fixed size, into memory
	return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: data.Bytes()}
}

func fromWire(addr [16]byte, port [2]byte, ipv4 bool) netip.AddrPort {
	ip := netip.AddrFrom16(addr).Unmap()
	if ipv4 {
		ip = netip.AddrFrom4([4]byte(addr[:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port[:]))
}

func toWire(at netip.AddrPort, ipv4 bool) (addr [16]byte, port [2]byte) {
	if binary.BigEndian.PutUint16(port[:], at.Port()); !ipv4 {
		return at.Addr().As16(), port
	}
	copy(addr[:], at.Addr().AsSlice())
	return addr, port
}
