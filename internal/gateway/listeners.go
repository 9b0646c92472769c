//go:build linux

package gateway

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/netns"
)

// listeners is one loopback port, open for UDP and TCP in each family that the namespace has.
type listeners struct {
	port uint16
	udp  []*net.UDPConn
	tcp  []*net.TCPListener
}

func listen(ns *netns.Namespace, tag uint32, preferred uint16) (l listeners, err error) {
	for _, port := range candidatePorts(preferred) {
		l = listeners{port: port}
		if err = ns.Do(func() error { return l.open(tag) }); err == nil {
			return l, nil
		}
		closeAll(l.udp)
		closeAll(l.tcp)
	}
	return listeners{}, fmt.Errorf("listen on loopback for the agent's lookups: %w", err)
}

// candidatePorts starts with unassigned ports that only root can bind, so that nobody takes one
// while the daemon is down. The hooks check who listens in any case.
func candidatePorts(preferred uint16) []uint16 {
	var ports []uint16
	for _, unassigned := range [][2]uint16{{781, 799}, {811, 827}, {834, 846}, {863, 872}, {874, 885}, {914, 952}, {955, 988}} {
		for port := unassigned[0]; port <= unassigned[1]; port++ {
			ports = append(ports, port)
		}
	}
	rand.Shuffle(len(ports), func(i, j int) { ports[i], ports[j] = ports[j], ports[i] })
	for range 64 {
		ports = append(ports, 61000+uint16(rand.N(4000)))
	}
	if preferred != 0 {
		return append([]uint16{preferred}, ports...)
	}
	return ports
}

func (l *listeners) open(tag uint32) error {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return withDescriptor(raw, func(fd int) error {
			return errors.Join(
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, int(int32(tag))),
				unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1), // a new container's loopback may be down yet
			)
		})
	}}
	config.SetMultipathTCP(false)
	for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		at := netip.AddrPortFrom(addr, l.port).String()
		datagrams, err := config.ListenPacket(context.Background(), "udp", at)
		if addr.Is6() && (errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL)) {
			break // no IPv6 here
		} else if err != nil {
			return err
		}
		l.udp = append(l.udp, datagrams.(*net.UDPConn))
		streams, err := config.Listen(context.Background(), "tcp", at)
		if err != nil {
			return err
		}
		l.tcp = append(l.tcp, streams.(*net.TCPListener))
	}
	return nil
}

// inherit turns one namespace's released sockets back into listeners, and closes the files.
func inherit(files []*os.File) (l listeners, err error) {
	defer closeAll(files)
	for _, file := range files {
		if kind, _ := socketOption(file, unix.SO_TYPE); kind == unix.SOCK_STREAM {
			streams, err := net.FileListener(file)
			if err != nil {
				return l, err
			}
			l.tcp = append(l.tcp, streams.(*net.TCPListener))
			continue
		}
		datagrams, err := net.FilePacketConn(file)
		if err != nil {
			return l, err
		}
		l.udp, l.port = append(l.udp, datagrams.(*net.UDPConn)), datagrams.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	}
	return l, nil
}

// copyListeners returns descriptors that keep the sockets open after the gateway has closed its own.
func (g *Gateway) copyListeners() (files []*os.File, _ error) {
	var all []interface{ File() (*os.File, error) }
	for i := range g.listeners.udp {
		all = append(all, g.listeners.udp[i], g.listeners.tcp[i])
	}
	for _, socket := range all {
		file, err := socket.File()
		if err != nil {
			closeAll(files)
			return nil, fmt.Errorf("keep the listeners open: %w", err)
		}
		files = append(files, file)
	}
	return files, nil
}

func (g *Gateway) admitOnlyTheGuard() error {
	for _, datagrams := range g.listeners.udp {
		raw, err := datagrams.SyscallConn()
		if err == nil {
			err = withDescriptor(raw, func(fd int) error { return g.set.kernel.AdmitOnlyTheGuard(fd, g.set.tag) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// TagOf returns the tag of a gateway's listener, and false for any other file.
func TagOf(file *os.File) (tag uint32, isListener bool) {
	const highestUnprivileged = 6
	priority, err := socketOption(file, unix.SO_PRIORITY)
	kind, _ := socketOption(file, unix.SO_TYPE)
	accepts, _ := socketOption(file, unix.SO_ACCEPTCONN)
	return uint32(priority), err == nil && uint32(priority) > highestUnprivileged && (kind == unix.SOCK_DGRAM || accepts != 0)
}

// byNamespace sorts sockets by the cookie of their network namespace.
func byNamespace(files []*os.File) map[uint64][]*os.File {
	sorted := map[uint64][]*os.File{}
	for _, file := range files {
		var cookie uint64
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { cookie, _ = netns.CookieOf(int(fd)) }) // no namespace has 0
		}
		sorted[cookie] = append(sorted[cookie], file)
	}
	return sorted
}

// socketOption avoids File.Fd, which could make the socket block for every process that holds it.
func socketOption(file *os.File, name int) (value int, _ error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	err = withDescriptor(raw, func(fd int) (err error) {
		value, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, name)
		return err
	})
	return value, err
}

func withDescriptor(raw syscall.RawConn, use func(fd int) error) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(controlErr, err)
}
