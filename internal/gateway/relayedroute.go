//go:build linux

package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// route is the way that a client's own connection would have taken: its network namespace, and what
// it bound its socket to. The relay goes the same way, so it reaches nothing that the client could not.
type route struct {
	gateway      *Gateway
	source       netip.Addr
	device, mark uint32
}

func (r route) dial(ctx context.Context, to netip.AddrPort) (conn net.Conn, err error) {
	// Its keep-alive probes stand in for the client's, which reach only the relay.
	dialer := net.Dialer{Control: r.bind}
	if r.source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(r.source, 0))
	}
	err = r.gateway.ns.Do(func() error {
		conn, err = dialer.DialContext(ctx, "tcp", to.String())
		return err
	})
	return conn, err
}

func (r route) bind(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		for option, value := range map[int]uint32{unix.SO_BINDTOIFINDEX: r.device, unix.SO_MARK: r.mark} {
			if value != 0 {
				err = errors.Join(err, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, option, int(value)))
			}
		}
	})
	return errors.Join(controlErr, err)
}
