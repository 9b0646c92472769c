package unixsockets

import (
	"encoding/binary"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/unix_diag.h.
const (
	diagRequestSize = 24 // struct unix_diag_req
	diagReplySize   = 16 // struct unix_diag_msg
	diagShowName    = 1  // UDIAG_SHOW_NAME
	diagName        = 0  // UNIX_DIAG_NAME
)

// listeners returns the bound name of each listening Unix socket in this
// network namespace, by inode. /proc/net/unix will not do: it prints names as
// they are, so a name with a newline in it forges an entry.
func listeners() (map[uint32]string, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	request := make([]byte, diagRequestSize)
	request[0] = unix.AF_UNIX
	binary.NativeEndian.PutUint32(request[4:], 1<<unix.BPF_TCP_LISTEN)
	binary.NativeEndian.PutUint32(request[12:], diagShowName)
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump},
		Data:   request,
	})
	if err != nil {
		return nil, err
	}

	names := make(map[uint32]string, len(replies))
	for _, reply := range replies {
		if len(reply.Data) < diagReplySize {
			continue
		}
		attributes, err := netlink.UnmarshalAttributes(reply.Data[diagReplySize:])
		if err != nil {
			return nil, err
		}
		for _, attribute := range attributes {
			if attribute.Type == diagName {
				names[binary.NativeEndian.Uint32(reply.Data[4:])] = socketName(string(attribute.Data))
			}
		}
	}
	return names, nil
}

func socketName(raw string) string {
	if abstract, ok := strings.CutPrefix(raw, "\x00"); ok {
		return "@" + abstract
	}
	return strings.TrimRight(raw, "\x00")
}
