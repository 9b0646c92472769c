//go:build linux

package control

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Examine calls look with the peer's process id, and fails unless that id meant the peer throughout.
//
// The kernel names the peer only by the id that it had when it connected. An agent could connect
// from a child that exits, and wait until a process outside its guard has the same id. So the
// process that has the id must be shown to hold the other end of the connection.
func (p Peer) Examine(look func(pid int) error) error {
	process, err := os.OpenRoot(fmt.Sprintf("/proc/%d", p.PID)) // this never comes to mean a later process
	if err != nil {
		return err
	}
	defer process.Close()
	if err := look(p.PID); err != nil {
		return err
	}
	inode, err := peerInode(p.conn)
	if err != nil {
		return fmt.Errorf("the process that connected cannot be identified from this network namespace: %w", err)
	}
	descriptors, err := fs.ReadDir(process.FS(), "fd")
	for _, descriptor := range descriptors {
		if target, _ := process.Readlink("fd/" + descriptor.Name()); target == fmt.Sprintf("socket:[%d]", inode) {
			return nil
		}
	}
	return errors.Join(errors.New("the process that connected no longer holds the connection"), err)
}

// From linux/unix_diag.h.
const (
	diagReplySize = 16 // struct unix_diag_msg
	diagShowPeer  = 4  // UDIAG_SHOW_PEER
	diagPeer      = 2  // UNIX_DIAG_PEER
	diagNoCookie  = 1<<64 - 1
)

// peerInode returns the inode of the socket at the other end of conn.
func peerInode(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var own unix.Stat_t
	if controlErr := raw.Control(func(fd uintptr) { err = unix.Fstat(int(fd), &own) }); controlErr != nil || err != nil {
		return 0, errors.Join(controlErr, err)
	}
	diag, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return 0, err
	}
	defer diag.Close()
	request, _ := binary.Append(nil, binary.NativeEndian, struct { // struct unix_diag_req
		Family, Protocol    uint8
		_                   uint16
		States, Inode, Show uint32
		Cookie              uint64
	}{Family: unix.AF_UNIX, Inode: uint32(own.Ino), Show: diagShowPeer, Cookie: diagNoCookie})
	replies, err := diag.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request}, Data: request})
	if err != nil {
		return 0, err
	}
	for _, reply := range replies {
		attributes, _ := netlink.UnmarshalAttributes(reply.Data[min(diagReplySize, len(reply.Data)):])
		for _, attribute := range attributes {
			if attribute.Type == diagPeer {
				return binary.NativeEndian.Uint32(attribute.Data), nil
			}
		}
	}
	return 0, errors.New("the other end has been closed")
}
