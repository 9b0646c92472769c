package dns

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	maxStreams = 256
	// maxPipelined bounds a connection's unanswered queries. More wait unread.
	maxPipelined = 32
	// maxBacklog bounds the bytes, on all connections, that wait behind a reply
	// that a client has not taken.
	maxBacklog = 1 << 20
	// streamBuffer stops the kernel's buffers from growing to megabytes each.
	streamBuffer = 16 << 10
	lengthSize   = 2
)

// stream is one client's TCP connection.
type stream struct {
	conn    net.Conn
	pending chan struct{} // a token for each query whose reply is not yet written
	replies chan outgoing // has room for them all
	left    chan struct{} // closed when no more queries will come
	held    quota
}

type outgoing struct {
	message []byte
	backlog int // what it took of streams.backlog
}

// streams is the open connections, oldest first.
type streams struct {
	backlog quota

	mu   sync.Mutex
	open []*stream
}

// ServeTCP answers the queries on one accepted connection, each as soon as it
// can, and closes it.
func (f *Filter) ServeTCP(conn net.Conn, site *Site) {
	s := &stream{
		conn:    conn,
		pending: make(chan struct{}, maxPipelined),
		replies: make(chan outgoing, maxPipelined),
		left:    make(chan struct{}),
	}
	defer s.close()
	if !f.enter() {
		return
	}
	defer f.busy.Done()
	f.streams.add(s)
	defer f.streams.remove(s)
	defer context.AfterFunc(f.ctx, s.close)()
	if tcp, ok := conn.(*net.TCPConn); ok {
		_, _ = tcp.SetReadBuffer(streamBuffer), tcp.SetWriteBuffer(streamBuffer) // they fail only where Read will
	}

	f.busy.Go(func() { f.writeReplies(s) })
	f.readQueries(s, site)
	close(s.left)
	// A client may shut its sending side and still wait for its replies.
	for range maxPipelined {
		s.pending <- struct{}{}
	}
	close(s.replies)
}

func (s *stream) close() { _ = s.conn.Close() }

func (f *Filter) readQueries(s *stream, site *Site) {
	r := &request{site: site, stream: s, send: f.sendOnStream}
	if addr, ok := s.conn.RemoteAddr().(*net.TCPAddr); ok {
		r.client = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())
	}
	in := bufio.NewReaderSize(s.conn, lengthSize+maxQuery)
	for f.ctx.Err() == nil && s.conn.SetReadDeadline(time.Now().Add(f.timing.idle)) == nil {
		packet, size, err := peekQuery(in)
		if errors.Is(err, os.ErrDeadlineExceeded) && len(s.pending) > 0 {
			continue
		}
		if err != nil || !isQuery(packet) {
			return
		}
		s.pending <- struct{}{}
		if p := f.handle(r, packet, f.timing.now()); p != nil {
			f.sendOnStream(r, p)
		}
		if _, err := in.Discard(size); err != nil {
			return
		}
	}
}

// peekQuery returns the start of the next message, and its size on the stream.
// It consumes nothing, so it can be tried again after a timeout.
func peekQuery(in *bufio.Reader) (packet []byte, size int, err error) {
	length, err := in.Peek(lengthSize)
	if err != nil {
		return nil, 0, err
	}
	size = lengthSize + int(wire.Uint16(length))
	framed, err := in.Peek(min(size, in.Size()))
	if err != nil {
		return nil, 0, err
	}
	return framed[lengthSize:], size, nil
}

func (f *Filter) sendOnStream(r *request, p *reply) {
	s := r.stream
	out := outgoing{message: p.render(make([]byte, lengthSize, 128), r, f.timing.now())}
	wire.PutUint16(out.message, uint16(len(out.message)-lengthSize))
	if len(s.replies) > 0 && len(out.message) > maxQuery {
		if out.backlog = len(out.message); !f.streams.backlog.take(out.backlog, maxBacklog) {
			out = outgoing{}
			s.close()
		}
	}
	s.replies <- out
}

func (f *Filter) writeReplies(s *stream) {
	for out := range s.replies {
		_ = s.conn.SetWriteDeadline(time.Now().Add(f.timing.idle)) // fails only where Write will
		if _, err := s.conn.Write(out.message); err != nil {
			s.close()
		}
		f.streams.backlog.give(out.backlog)
		<-s.pending
	}
}

// add makes room by closing the oldest connection that is idle, or else the
// oldest of all, so that hoarding connections shuts nobody out.
func (ss *streams) add(s *stream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.open) == maxStreams {
		at := max(0, slices.IndexFunc(ss.open, func(s *stream) bool { return len(s.pending) == 0 }))
		ss.open[at].close()
		ss.open = slices.Delete(ss.open, at, at+1)
	}
	ss.open = append(ss.open, s)
}

func (ss *streams) isIdle() bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return len(ss.open) == 0
}

func (ss *streams) remove(s *stream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.open = slices.DeleteFunc(ss.open, func(other *stream) bool { return other == s })
}
