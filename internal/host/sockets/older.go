//go:build linux

package sockets

import (
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
)

// older is an IP socket that a process held when the guard came.
type older struct {
	loader.OlderSocket
	local, peer netip.AddrPort
	listening   bool
}

type listenerKey struct {
	netns uint64
	port  uint16
}

// AdoptOlder marks the sockets that these processes hold as the agent's own, so that its servers
// and their clients carry on. A socket that it misses is treated as a stranger's, which is safe.
func AdoptOlder(guard *loader.Guard, pids []int) {
	listeners := map[listenerKey]bool{}
	eachOlder(pids, func(_ int, socket older) {
		if socket.listening {
			listeners[listenerKey{socket.Netns, socket.local.Port()}] = true
		}
	})
	eachOlder(pids, func(fd int, socket older) {
		here := socket.peer.Addr().IsLoopback() || socket.peer.Addr() == socket.local.Addr()
		socket.Inbound = listeners[listenerKey{socket.Netns, socket.local.Port()}]
		socket.Own = here && (socket.Inbound || listeners[listenerKey{socket.Netns, socket.peer.Port()}])
		_ = guard.AdoptSocket(fd, socket.OlderSocket)
	})
}

// eachOlder lends each socket to visit in turn, so that any number fit in the descriptor limit.
func eachOlder(pids []int, visit func(fd int, socket older)) {
	for _, pid := range pids {
		process, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue // it has ended
		}
		dir := "/proc/" + strconv.Itoa(pid)
		who := describeProcess(pid, dir)
		entries, _ := os.ReadDir(dir + "/fd")
		for _, entry := range entries {
			if target, _ := os.Readlink(dir + "/fd/" + entry.Name()); !strings.HasPrefix(target, "socket:") {
				continue
			}
			number, _ := strconv.Atoi(entry.Name())
			if fd, err := unix.PidfdGetfd(process, number, 0); err == nil {
				if socket, isIP := describeSocket(fd, who); isIP {
					visit(fd, socket)
				}
				unix.Close(fd)
			}
		}
		unix.Close(process)
	}
}

func describeProcess(pid int, dir string) loader.Process {
	comm, _ := os.ReadFile(dir + "/comm")
	var info unix.Stat_t
	_ = unix.Stat(dir, &info)
	return loader.Process{PID: uint32(pid), UID: info.Uid, Comm: strings.TrimSuffix(string(comm), "\n")}
}

func describeSocket(fd int, who loader.Process) (socket older, isIP bool) {
	local, _ := unix.Getsockname(fd)
	peer, _ := unix.Getpeername(fd)
	accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	socket = older{local: fromSockaddr(local), peer: fromSockaddr(peer), listening: accepts != 0}
	socket.Process = who
	socket.Netns, _ = netns.CookieOf(fd)
	return socket, socket.local.IsValid()
}

func fromSockaddr(address unix.Sockaddr) netip.AddrPort {
	switch at := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(at.Addr), uint16(at.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(at.Addr).Unmap(), uint16(at.Port))
	}
	return netip.AddrPort{}
}
