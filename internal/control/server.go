//go:build linux

package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
)

const (
	maxRequestSize = 16 << 20
	// maxReaders bounds the connections of users other than root, who is never kept out by them.
	maxReaders = 256
	// farewell is how long a reader gets to take its last events when the daemon ends.
	farewell = time.Second
)

// Handler is the daemon's side.
type Handler interface {
	Handle(Request) (Reply, error)
	// Follow subscribes to events until the returned function is called.
	Follow(all bool) (*event.Subscription, func())
}

// Server answers on a guard's control socket.
type Server struct {
	listener *net.UnixListener
	handler  Handler
	closing  context.Context
	close    context.CancelFunc
	readers  chan struct{}
	serving  sync.WaitGroup
}

// Listen starts to answer. The caller has claimed the guard.
func Listen(guard registry.Entry, handler Handler) (*Server, error) {
	os.Remove(guard.Socket()) // left by a daemon that was killed
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: guard.Socket()})
	if err != nil {
		return nil, fmt.Errorf("open the control socket: %w", err)
	}
	if err := registry.ShareWithReaders(guard.Socket(), 0o660); err != nil {
		listener.Close()
		return nil, err
	}
	s := &Server{listener: listener, handler: handler, readers: make(chan struct{}, maxReaders)}
	s.closing, s.close = context.WithCancel(context.Background())
	s.serving.Go(s.accept)
	return s, nil
}

// Close stops the server. Close the hub first, so that followers get their last events.
func (s *Server) Close() {
	s.listener.Close()
	s.close()
	s.serving.Wait()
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
		s.serving.Go(func() { s.serve(conn) })
	}
}

func (s *Server) serve(conn *net.UnixConn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(replyTimeout))
	defer context.AfterFunc(s.closing, func() { _ = conn.SetDeadline(time.Now().Add(farewell)) })()
	peer, err := peerOf(conn)
	if err != nil {
		return
	}
	if peer.Uid != 0 {
		select {
		case s.readers <- struct{}{}:
			defer func() { <-s.readers }()
		default:
			return
		}
	}
	var request Request
	if json.NewDecoder(io.LimitReader(conn, maxRequestSize)).Decode(&request) != nil {
		return
	}
	if request.Op == OpTail {
		s.follow(conn, request.All)
		return
	}
	reply, err := s.answer(request, peer)
	if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply)
}

func (s *Server) answer(request Request, peer *unix.Ucred) (Reply, error) {
	if !request.Op.onlyReads() {
		if err := registry.MayChange(int(peer.Pid), int(peer.Uid)); err != nil {
			return Reply{}, err
		}
	}
	return s.handler.Handle(request)
}

func (s *Server) follow(conn *net.UnixConn, all bool) {
	since := time.Now()
	events, stop := s.handler.Follow(all)
	defer stop()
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

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}
