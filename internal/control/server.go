//go:build linux

package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
)

const (
	maxRequestSize = 16 << 20
	// maxReaders and maxReaderRequest bound what each user other than root can take. No user's
	// connections keep out another's.
	maxReaders       = 256
	maxReaderRequest = 64 << 10
	// farewell is how long a client gets to take its last reply or events when the server ends.
	farewell = time.Second
)

// Peer is the process at the other end of a Unix socket.
type Peer struct {
	PID, UID int
	conn     *net.UnixConn
}

// PeerOf asks the kernel who is at the other end.
func PeerOf(conn *net.UnixConn) (peer Peer, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return peer, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		if credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			peer = Peer{int(credentials.Pid), int(credentials.Uid), conn}
		}
	})
	return peer, errors.Join(controlErr, err)
}

// Handler is the daemon's side.
type Handler interface {
	// Authorize returns why a peer may not make a request, or nil. It comes before the others.
	Authorize(Peer, Request) error
	Handle(Peer, Request) (Reply, error)
	// Follow subscribes to events until the returned function is called.
	Follow(all bool) (*event.Subscription, func())
}

// Server answers on a guard's control socket.
type Server struct {
	listener  *net.UnixListener
	handler   Handler
	followers *Followers
	closing   context.Context
	close     context.CancelFunc
	serving   sync.WaitGroup

	mu      sync.Mutex
	readers map[int]int // open connections, by user
}

// Serve starts to answer on listener. Callers of OpFollowChanges are added to followers.
func Serve(listener *net.UnixListener, handler Handler, followers *Followers) *Server {
	s := &Server{listener: listener, handler: handler, followers: followers, readers: map[int]int{}}
	s.closing, s.close = context.WithCancel(context.Background())
	s.serving.Go(s.accept)
	return s
}

// Close closes the listener, and returns once the requests in hand have their answers and those
// who follow events have had the last.
func (s *Server) Close() {
	s.listener.Close()
	s.close()
	s.serving.Wait()
	s.followers.dropAll()
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		if peer, err := PeerOf(conn); err != nil || peer.UID != 0 && !s.admitReader(peer.UID) {
			conn.Close()
		} else {
			s.serving.Go(func() { s.serve(conn, peer) })
		}
	}
}

func (s *Server) admitReader(uid int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.readers[uid] == maxReaders {
		return false
	}
	s.readers[uid]++
	return true
}

func (s *Server) releaseReader(uid int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers[uid]--
}

func (s *Server) serve(conn *net.UnixConn, peer Peer) {
	limit := int64(maxRequestSize)
	if peer.UID != 0 {
		limit = maxReaderRequest
		defer s.releaseReader(peer.UID)
	}
	_ = conn.SetDeadline(time.Now().Add(replyTimeout))
	defer context.AfterFunc(s.closing, func() { _ = conn.SetDeadline(time.Now().Add(farewell)) })()
	var request Request
	err := json.NewDecoder(io.LimitReader(conn, limit)).Decode(&request)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the request is too long: make several of it")
	} else if err == nil {
		err = s.handler.Authorize(peer, request)
	}
	switch {
	case err != nil:
		send(conn, Reply{}, err)
	case request.Op == OpTail:
		s.follow(conn, request.All)
	case request.Op == OpFollowChanges:
		s.followers.add(conn)
	case request.Op == OpUpgrade: // an upgrade closes this server before it answers
		go s.answer(conn, peer, request)
	default:
		s.answer(conn, peer, request)
	}
}

func (s *Server) answer(conn *net.UnixConn, peer Peer, request Request) {
	reply, err := s.handler.Handle(peer, request)
	if s.closing.Err() != nil { // a change that is in force must be answered, however long it took
		_ = conn.SetDeadline(time.Now().Add(farewell))
	}
	var sequels []any
	if request.PolicyApart && reply.Status != nil {
		sequels, reply.Status.Policy = []any{reply.Status.Policy}, nil
	}
	if send(conn, reply, err, sequels...); reply.Sent != nil {
		reply.Sent()
	}
}

// send writes the reply and what follows it, a line each, and closes the connection.
func send(conn *net.UnixConn, reply Reply, err error, sequels ...any) {
	defer conn.Close()
	if err != nil {
		reply.Error = err.Error()
	}
	for _, message := range append([]any{reply}, sequels...) {
		_ = json.NewEncoder(conn).Encode(message) // the client may have left
	}
}

func (s *Server) follow(conn *net.UnixConn, all bool) {
	defer conn.Close()
	since := time.Now()
	events, unsubscribe := s.handler.Follow(all)
	stop := sync.OnceFunc(unsubscribe)
	defer stop()
	defer context.AfterFunc(s.closing, stop)()
	_ = conn.SetDeadline(time.Time{})
	if s.closing.Err() != nil || json.NewEncoder(conn).Encode(Reply{Time: since}) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.serving.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // until the reader leaves
		cancel()
	})
	out := bufio.NewWriter(conn)
	encoder := json.NewEncoder(out)
	for {
		e, err := events.Next(ctx)
		if err != nil || encoder.Encode(e) != nil || !events.Ready() && out.Flush() != nil {
			return
		}
	}
}
