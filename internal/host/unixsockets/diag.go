//go:build linux

package unixsockets

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/loader"
)

// From linux/unix_diag.h.
const (
	diagRequestSize = 24 // struct unix_diag_req
	diagReplySize   = 16 // struct unix_diag_msg
	diagShowName    = 1  // UDIAG_SHOW_NAME
	diagName        = 0  // UNIX_DIAG_NAME
)

// sshDraft ends the name that an ssh master binds before it links the socket to its ControlPath.
var sshDraft = regexp.MustCompile(`\.[0-9A-Za-z]{16}$`)

// listByDiagnostics serves a kernel whose memory cannot be read. It learns only bound names, and tells
// the guard's own sockets by its processes' descriptors, so an agent can slow it.
func listByDiagnostics(guard cgroup.Group) ([]loader.Listener, error) {
	before, err := boundNames()
	if err != nil {
		return nil, fmt.Errorf("the kernel needs unix_diag (modprobe unix_diag): %w", err)
	}
	own, err := socketsOf(guard)
	if err != nil {
		return nil, err
	}
	// One that was closed or bound during the walk would pass for an outsider's.
	after, err := boundNames()
	var listeners []loader.Listener
	for _, inode := range slices.Sorted(maps.Keys(before)) {
		l := loader.Listener{Name: sshDraft.ReplaceAllString(before[inode], ""), File: loader.SocketFile{Inode: uint64(inode)}}
		if own[fmt.Sprintf("socket:[%d]", inode)] {
			l.Guard = guard.ID
		}
		if after[inode] != "" {
			listeners = append(listeners, l)
		}
	}
	return listeners, err
}

// socketsOf returns what the descriptors of the guard's processes lead to.
func socketsOf(guard cgroup.Group) (map[string]bool, error) {
	pids, err := guard.Procs()
	targets := map[string]bool{}
	for _, pid := range pids {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		descriptors, _ := os.ReadDir(dir) // a process that has ended holds none
		for _, fd := range descriptors {
			target, _ := os.Readlink(dir + fd.Name())
			targets[target] = true
		}
	}
	return targets, err
}

// boundNames returns the name of each listening or unconnected Unix socket in this network namespace,
// by inode. /proc/net/unix will not do: a name with a newline in it forges an entry there.
func boundNames() (map[uint32]string, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	request := make([]byte, diagRequestSize)
	request[0] = unix.AF_UNIX
	binary.NativeEndian.PutUint32(request[4:], 1<<unix.BPF_TCP_LISTEN|1<<unix.BPF_TCP_CLOSE)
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
