//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/miekg/dns"
)

// denials sends half of its datagrams to one port, where they fold, and the rest to ever new ones.
func denials(count int, args []string) error {
	resolver, addr := args[0], netip.MustParseAddr(args[1])
	datagrams, err := net.ListenUDP("udp4", nil)
	if err != nil {
		return err
	}
	for i := range count {
		to := netip.AddrPortFrom(addr, uint16(1024+i%2*(i%60000)))
		switch i % 50 {
		case 0:
			if reply, err := lookUp(resolver, fmt.Sprintf("n%d.unlisted.test.", i), dns.TypeA); err != nil || reply.Rcode != dns.RcodeNameError {
				return errors.Join(fmt.Errorf("lookup %d was not refused: %v", i, reply), err)
			}
			continue
		case 1, 2:
			_, err = net.Dial("tcp", to.String())
		default:
			_, err = datagrams.WriteToUDPAddrPort([]byte("trespass"), to)
		}
		if !errors.Is(err, syscall.EPERM) {
			return errors.Join(fmt.Errorf("attempt %d was not refused", i), err)
		}
	}
	return nil
}
