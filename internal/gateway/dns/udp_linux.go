package dns

import (
	"cmp"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	batchSize = 32
	// maxSegment fits any MTU: the kernel does not fragment what it cuts up.
	maxSegment = 512
	// socketBuffer is asked for, so that a burst of queries is not dropped.
	socketBuffer = 1 << 20
)

// mmsghdr is the kernel's struct mmsghdr. The batches of x/net/ipv4 are not
// used because they allocate an address for every datagram.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// segmentSize is the control message UDP_SEGMENT.
type segmentSize struct {
	unix.Cmsghdr
	size uint16
}

// rendered is a reply in a batch's buffers.
type rendered struct {
	slot, size int
	client     netip.AddrPort
}

// batch is the buffers of one recvmmsg and the sendmmsg that answers it.
type batch struct {
	in, out       [batchSize]mmsghdr
	inVec, outVec [batchSize]unix.Iovec
	cuts          [batchSize]segmentSize
	peers         [batchSize][unix.SizeofSockaddrInet6]byte
	queries       [batchSize][maxQuery]byte
	replies       [batchSize][maxDatagram]byte
	ready         [batchSize]rendered

	received, queued, sent int
}

// ServeUDP answers the queries that reach conn, until it is closed or the filter
// drains. Cached and refused queries are answered on the calling goroutine.
func (f *Filter) ServeUDP(conn *net.UDPConn, site *Site) {
	raw, err := conn.SyscallConn()
	if err != nil || !f.enter() {
		return
	}
	defer f.busy.Done()
	defer context.AfterFunc(f.reading, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })()
	_ = conn.SetReadBuffer(socketBuffer) // the default serves too

	r := &request{site: site, send: func(r *request, p *reply) {
		// A client that has gone needs no reply, and one that missed it asks again.
		_, _ = conn.WriteToUDPAddrPort(p.render(nil, r, f.timing.now()), r.client)
	}}
	var b *batch
	// An idle socket holds no batch, as an agent can make many namespaces.
	receive := func(fd uintptr) bool {
		if b == nil {
			b = batches.Get().(*batch)
		}
		if b.receive(fd) {
			return true
		}
		batches.Put(b)
		b = nil
		return false
	}
	send := func(fd uintptr) bool { return b.send(fd) }
	for raw.Read(receive) == nil {
		f.answerBatch(b, r)
		if b.queued > 0 && raw.Write(send) != nil {
			return
		}
	}
}

func (f *Filter) answerBatch(b *batch, r *request) {
	now, ready := f.timing.now(), b.ready[:0]
	for i := range b.received {
		packet := b.queries[i][:b.in[i].length]
		if !isQuery(packet) {
			continue
		}
		r.client = peerAddress(b.peers[i][:])
		if p := f.handle(r, packet, now); p != nil {
			ready = append(ready, rendered{i, len(p.render(b.replies[i][:0], r, now)), r.client})
		}
	}
	b.queue(ready)
}

// queue prepares the messages to send. Replies of one size to one client go as
// one message that the kernel cuts up, and so cross its stack once.
func (b *batch) queue(ready []rendered) {
	slices.SortFunc(ready, func(x, y rendered) int {
		return cmp.Or(x.size-y.size, int(x.client.Port())-int(y.client.Port()))
	})
	b.queued, b.sent = 0, 0
	for i, r := range ready {
		b.outVec[i].Base = &b.replies[r.slot][0]
		b.outVec[i].SetLen(r.size)
		if i > 0 && r.size <= maxSegment && r.size == ready[i-1].size && r.client == ready[i-1].client {
			b.cuts[b.queued-1].extend(&b.out[b.queued-1].Msghdr, r.size)
			continue
		}
		query := &b.in[r.slot]
		b.out[b.queued].Msghdr = unix.Msghdr{Name: query.Name, Namelen: query.Namelen, Iov: &b.outVec[i], Iovlen: 1}
		b.queued++
	}
}

// extend adds the next buffer to message, as a datagram of its own.
func (c *segmentSize) extend(message *unix.Msghdr, size int) {
	c.Level, c.Type, c.size = unix.SOL_UDP, unix.UDP_SEGMENT, uint16(size)
	c.SetLen(unix.CmsgLen(int(unsafe.Sizeof(c.size))))
	message.Control = (*byte)(unsafe.Pointer(c))
	message.SetControllen(int(unsafe.Sizeof(*c)))
	message.Iovlen++
}

var batches = sync.Pool{New: func() any { return newBatch() }}

func newBatch() *batch {
	b := new(batch)
	for i := range batchSize {
		b.inVec[i].Base = &b.queries[i][0]
		b.inVec[i].SetLen(maxQuery)
		b.in[i].Msghdr = unix.Msghdr{Name: &b.peers[i][0], Namelen: unix.SizeofSockaddrInet6, Iov: &b.inVec[i], Iovlen: 1}
	}
	return b
}

// receive reports false when there is nothing to read yet.
func (b *batch) receive(fd uintptr) bool {
	for i := range b.received {
		b.in[i].Namelen = unix.SizeofSockaddrInet6 // the kernel shortened it to the last address's size
	}
	var errno unix.Errno
	b.received, errno = transfer(unix.SYS_RECVMMSG, fd, b.in[:])
	return errno != unix.EAGAIN
}

// send reports false when there is no room yet. It skips a reply that the
// kernel refuses.
func (b *batch) send(fd uintptr) bool {
	for b.sent < b.queued {
		n, errno := transfer(unix.SYS_SENDMMSG, fd, b.out[b.sent:b.queued])
		if errno == unix.EAGAIN {
			return false
		}
		b.sent += max(n, 1)
	}
	return true
}

// transfer never sleeps, so the scheduler need not be told of it.
func transfer(call, fd uintptr, messages []mmsghdr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// peerAddress reads a struct sockaddr_in or sockaddr_in6.
func peerAddress(raw []byte) netip.AddrPort {
	addr := netip.AddrFrom4([4]byte(raw[4:]))
	if binary.NativeEndian.Uint16(raw) == unix.AF_INET6 {
		addr = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	}
	return netip.AddrPortFrom(addr, wire.Uint16(raw[2:]))
}
