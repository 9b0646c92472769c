package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Capture holds the IP packets that came from the host to the world, whether or
// not a server took them.
type Capture struct {
	lab     *Lab
	fd      int
	packets []Packet
}

// Packet is an IPv4 or IPv6 packet.
type Packet struct {
	To netip.Addr
	// Protocol is the number of what follows the IP header, and Payload its bytes.
	Protocol byte
	Payload  []byte
	// Bytes starts with the IP header.
	Bytes []byte
}

// Capture starts to keep packets. It is meant for up to some megabytes, and fails
// the test if it misses one.
func (w *World) Capture() *Capture {
	l := w.lab
	l.t.Helper()
	c := &Capture{lab: l}
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	l.must(w.Do(func() (err error) {
		c.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(everyProtocol))
		return err
	}))
	// Closing a packet socket waits for the kernel, which the next test need not do.
	l.t.Cleanup(func() { go unix.Close(c.fd) })
	l.must(unix.SetsockoptInt(c.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	l.must(unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20))
	return c
}

// Packets returns all that have arrived so far.
func (c *Capture) Packets() []Packet {
	c.lab.t.Helper()
	for buffer := make([]byte, 1<<17); ; {
		n, err := unix.Read(c.fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		c.lab.must(err)
		if packet, isIP := parsePacket(bytes.Clone(buffer[:n])); isIP {
			c.packets = append(c.packets, packet)
		}
	}
	stats, err := unix.GetsockoptTpacketStats(c.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	c.lab.must(err)
	if stats.Drops > 0 {
		c.lab.t.Fatalf("the capture missed %d packets", stats.Drops)
	}
	return c.packets
}

// Reached reports whether any packet was addressed to one of addrs.
func (c *Capture) Reached(addrs ...netip.Addr) bool {
	c.lab.t.Helper()
	return slices.ContainsFunc(c.Packets(), func(p Packet) bool { return slices.ContainsFunc(addrs, p.isFor) })
}

// ReachedPort reports whether a SYN or a UDP datagram was addressed to this port
// of addr. The last packets of an earlier connection do not count.
func (c *Capture) ReachedPort(addr netip.Addr, port int) bool {
	c.lab.t.Helper()
	return slices.ContainsFunc(c.Packets(), func(p Packet) bool {
		opens := p.IsSYN() || p.Protocol == unix.IPPROTO_UDP && len(p.Payload) >= 8
		return p.isFor(addr) && opens && int(binary.BigEndian.Uint16(p.Payload[2:])) == port
	})
}

// IsSYN reports whether the packet opens a TCP connection.
func (p Packet) IsSYN() bool {
	const flags, syn = 13, 2
	return p.Protocol == unix.IPPROTO_TCP && len(p.Payload) > flags && p.Payload[flags]&syn != 0
}

func (p Packet) isFor(addr netip.Addr) bool { return addr.WithZone("").Unmap() == p.To }

// Carried reports whether any one packet held text.
func (c *Capture) Carried(text string) bool {
	c.lab.t.Helper()
	return slices.ContainsFunc(c.Packets(), func(p Packet) bool { return bytes.Contains(p.Bytes, []byte(text)) })
}

func parsePacket(raw []byte) (packet Packet, isIP bool) {
	switch {
	case len(raw) >= 20 && raw[0]>>4 == 4:
		return Packet{To: netip.AddrFrom4([4]byte(raw[16:20])), Protocol: raw[9], Payload: raw[min(len(raw), 4*int(raw[0]&15)):], Bytes: raw}, true
	case len(raw) >= 40 && raw[0]>>4 == 6:
		return Packet{To: netip.AddrFrom16([16]byte(raw[24:40])), Protocol: raw[6], Payload: raw[40:], Bytes: raw}, true
	}
	return Packet{}, false
}
