//go:build linux

package control

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/egressd/egressd/internal/event"
)

type socketPath string

func (p socketPath) String() string { return "test" }
func (p socketPath) Socket() string { return string(p) }
func (socketPath) Restart() string  { return "restart" }

// echoHandler refuses OpStop, and answers all else with the request's rules.
type echoHandler struct{}

func (echoHandler) Authorize(peer Peer, request Request) error {
	if request.Op == OpStop || peer.PID != os.Getpid() {
		return errors.New("not yours")
	}
	return nil
}

func (echoHandler) Handle(_ Peer, request Request) (Reply, error) {
	return Reply{Lines: request.Rules}, nil
}

func (echoHandler) Follow(all bool) (*event.Subscription, func()) {
	events := event.NewHub().Subscribe(all)
	return events, events.Close
}

func serve(t *testing.T, followers *Followers) (socketPath, *Server) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	server := Serve(listener, echoHandler{}, followers)
	t.Cleanup(server.Close)
	return socketPath(path), server
}

func TestARequestIsAuthorizedAndAnswered(t *testing.T) {
	guard, server := serve(t, new(Followers))
	if reply, err := Call(guard, Request{Op: OpAllowFor, Rules: []string{"a", "b"}}); err != nil || len(reply.Lines) != 2 || reply.PID != os.Getpid() {
		t.Errorf("got %+v, %v", reply, err)
	}
	if _, err := Call(guard, Request{Op: OpStop}); err == nil || err.Error() != "not yours" {
		t.Errorf("got %v", err)
	}
	tail, _, err := Open(guard, Request{Op: OpTail})
	if err != nil {
		t.Fatal(err)
	}
	defer tail.Close()
	server.Close()
	if _, err := tail.Next(); err == nil {
		t.Error("the events went on")
	}
	if _, err := Call(guard, Request{Op: OpFile}); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("got %v", err)
	}
}

func TestAChangeWaitsForItsFollowers(t *testing.T) {
	var followers Followers
	guard, _ := serve(t, &followers)
	stream, _, err := Open(guard, Request{Op: OpFollowChanges})
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	var caughtUp atomic.Int64
	go stream.EachChange(func() { caughtUp.Add(1) })
	for change := range int64(3) {
		if followers.Notify(); caughtUp.Load() != 2+change {
			t.Fatalf("after change %d the follower had caught up %d times", change, caughtUp.Load())
		}
	}
}
