//go:build linux

package daemon

import (
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/guard"
	"github.com/egressd/egressd/internal/registry"
)

// Ending says why a process no longer serves a guard.
type Ending int

// The endings.
const (
	Closed     Ending = iota // by Close
	Detached                 // by `egressd detach`
	HandedOver               // to another process
	Failed                   // a handover failed, and so did taking the guard back
)

// Served is a guard with what the process holds for it.
type Served struct {
	daemon    *Daemon
	entry     registry.Entry
	guard     atomic.Pointer[guard.Guard] // another, after a handover that failed
	followers control.Followers
	lingering atomic.Int32 // released gateways that still carry connections
	done      chan struct{}
	ending    Ending

	mu        sync.Mutex // orders a handover and the end
	claim     *os.File
	control   *net.UnixListener
	server    *control.Server
	handovers *net.UnixListener
}

// Guard returns the guard. The caller must not keep it.
func (s *Served) Guard() *guard.Guard { return s.guard.Load() }

// Done is closed when this process no longer serves the guard.
func (s *Served) Done() <-chan struct{} { return s.done }

// Ending says why Done is closed.
func (s *Served) Ending() Ending {
	<-s.done
	return s.ending
}

// Lingering reports whether connections from before a handover still depend on this process.
func (s *Served) Lingering() bool { return s.lingering.Load() > 0 }

// Building implements guard.Process.
func (s *Served) Building() (done func()) { return s.daemon.memory.lift() }

// Changed implements guard.Process.
func (s *Served) Changed() { s.followers.Notify() }

// start serves the guard, in the place of a predecessor if there is one. On an error it holds nothing.
func (s *Served) start(g *guard.Guard, pinned *registry.Pinned, before *predecessor) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var inherit guard.Inherit
	var got inheritance
	if before != nil {
		defer func() { before.conclude(err == nil) }()
		inherit = func() (_ []*os.File, err error) {
			if got, err = before.take(); got.claim != nil {
				s.claim = got.claim
			}
			if err == nil && s.claim == nil {
				err = registry.ErrHasDaemon
			}
			return got.listeners, err
		}
	}
	if err = g.Start(pinned.Kernel, inherit); err == nil {
		err = s.answer(g, got.control)
	}
	if got.control.Close(); err != nil {
		s.claim.Close()
	}
	return err
}

// answer opens a started guard to commands, and to a successor. On an error it closes the guard.
func (s *Served) answer(g *guard.Guard, inheritedControl *os.File) (err error) {
	if inheritedControl != nil {
		s.control, err = listenAgain(inheritedControl)
	} else {
		s.control, err = s.entry.Listen()
	}
	if err == nil {
		if s.handovers, err = listenForSuccessor(s.entry); err != nil {
			s.control.Close()
		}
	}
	if err != nil {
		g.Close()
		return err
	}
	s.guard.Store(g)
	s.server = control.Serve(s.control, handler{s}, &s.followers)
	go s.awaitSuccessors(s.handovers)
	return nil
}

// Close stops serving the guard, which stays in force.
func (s *Served) Close() { s.close(Closed) }

func (s *Served) close(ending Ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasEnded() {
		return
	}
	s.handovers.Close()
	s.Guard().Close() // first, so that those who follow its events get the last
	s.server.Close()
	s.end(ending)
}

func (s *Served) hasEnded() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// end gives up the claim. The caller holds s.mu.
func (s *Served) end(ending Ending) {
	s.claim.Close()
	s.daemon.forget(s)
	s.ending = ending
	close(s.done)
}
