//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

// A handover passes a guard's open sockets to the next daemon, so that what arrives meanwhile waits
// in them. Each message is one byte. The successor connects, gets ready, and sends handoverTake. The
// daemon stops, and sends each file under its kind and then handoverEnd. The successor starts, and
// sends handoverDone. If it hangs up instead, the daemon starts again from the same files.
const (
	handoverTake     = 't'
	handoverClaim    = 'c'
	handoverControl  = 's'
	handoverListener = 'l'
	handoverEnd      = 'e'
	handoverDone     = 'd'

	// handoverPatience is far longer than the start of a daemon with the largest policy.
	handoverPatience = 25 * time.Second
)

// inheritance is what a handover passes on.
type inheritance struct {
	claim, control *os.File
	listeners      []*os.File
}

func (i inheritance) closeSockets() {
	for _, file := range append(i.listeners, i.control) {
		file.Close()
	}
}

func listenForSuccessor(entry registry.Entry) (*net.UnixListener, error) {
	os.Remove(entry.HandoverSocket()) // left by the daemon before
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: entry.HandoverSocket()})
	if err != nil {
		return nil, fmt.Errorf("open the socket for upgrades: %w", err)
	}
	listener.SetUnlinkOnClose(false) // by then the path may be the successor's
	if err := os.Chmod(entry.HandoverSocket(), 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// successor is the connection to a process that is ready to take a guard.
type successor struct {
	conn *net.UnixConn
	pid  int
}

// eachSuccessor calls handOver for each process that asks for the guard, until listener is closed.
func eachSuccessor(listener *net.UnixListener, handOver func(successor)) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go func() {
			defer conn.Close()
			peer, err := control.PeerOf(conn)
			if err == nil && registry.MayChange(peer.PID, peer.UID) == nil && hear(conn, handoverTake) == nil {
				handOver(successor{conn, peer.PID})
			}
		}()
	}
}

func hear(conn *net.UnixConn, wanted byte) error {
	message := make([]byte, 1)
	_ = conn.SetReadDeadline(time.Now().Add(handoverPatience)) // fails only where Read will
	if _, err := conn.Read(message); err != nil || message[0] == wanted {
		return err
	}
	return fmt.Errorf("the other daemon said %q", message)
}

// give returns nil once the successor serves. After an error the successor no longer uses the guard.
func (s successor) give(i inheritance) error {
	_ = s.conn.SetWriteDeadline(time.Now().Add(handoverPatience)) // fails only where a write will
	err := errors.Join(s.send(handoverClaim, i.claim), s.send(handoverControl, i.control))
	for _, listener := range i.listeners {
		if err == nil {
			err = s.send(handoverListener, listener)
		}
	}
	if err == nil {
		_, err = s.conn.Write([]byte{handoverEnd})
	}
	if err == nil {
		err = hear(s.conn, handoverDone)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && s.pid > 0 { // two daemons must never write to one guard
		_ = unix.Kill(s.pid, unix.SIGKILL)
		_ = hear(s.conn, handoverDone)
	}
	return err
}

func (s successor) send(kind byte, file *os.File) (err error) {
	if file == nil {
		return nil
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { _, _, err = s.conn.WriteMsgUnix([]byte{kind}, unix.UnixRights(int(fd)), nil) })
	return errors.Join(controlErr, err)
}

func (s *Served) awaitSuccessors(listener *net.UnixListener) { eachSuccessor(listener, s.handOver) }

func (s *Served) handOver(next successor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasEnded() {
		return
	}
	g := s.Guard()
	log := g.Options().Log
	controlSocket, err := s.control.File()
	if err != nil {
		log.Warn().Msgf("the guard cannot be handed over: %v", err)
		return
	}
	left := inheritance{claim: s.claim, control: controlSocket}
	g.EndUpkeep()
	s.handovers.Close()
	s.server.Close() // commands now wait in the socket's queue
	if left.listeners, err = g.Release(s.askSuccessor); err == nil {
		err = next.give(left)
	}
	s.linger(g.Gateways())
	if err == nil {
		left.closeSockets()
		s.end(HandedOver)
	} else if err := s.resume(g, left); err != nil {
		log.Error().Msgf("the new daemon failed, and this one cannot go on, so lookups fail: %v", err)
		s.end(Failed)
	}
}

// resume serves a released guard again, as a successor would.
func (s *Served) resume(released *guard.Guard, left inheritance) error {
	defer left.closeSockets()
	defer s.daemon.memory.lift()()
	g, err := released.Again()
	if err != nil {
		return err
	}
	kernel, err := loader.Open(s.entry.Name)
	if err != nil {
		return err
	}
	if err := g.Start(kernel, func() ([]*os.File, error) { return left.listeners, nil }); err != nil {
		return err
	}
	return s.answer(g, left.control)
}

// listenAgain makes an inherited control socket this process's, which is how clients learn its id.
func listenAgain(file *os.File) (*net.UnixListener, error) {
	inherited, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	listener := inherited.(*net.UnixListener)
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), unix.SOMAXCONN) }) // it listens already
	}
	return listener, nil
}
