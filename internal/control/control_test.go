//go:build linux

package control

import (
	"bufio"
	"encoding/json"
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

func sampleStatus() *Status {
	return &Status{Cgroup: "a.slice", Hooks: []string{"connect4"}, Policy: &PolicyStatus{Allow: []Sourced{{Value: "a.test", Source: "}\n"}}}}
}

// echoHandler refuses OpStop, gives a status, and answers all else with the request's rules.
type echoHandler struct{}

func (echoHandler) Authorize(peer Peer, request Request) error {
	if request.Op == OpStop || peer.PID != os.Getpid() {
		return errors.New("not yours")
	}
	return nil
}

func (echoHandler) Handle(_ Peer, request Request) (Reply, error) {
	if request.Op == OpStatus {
		return Reply{Status: sampleStatus()}, nil
	}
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

func TestAFullStatusPrintsAsIfItHadBeenDecoded(t *testing.T) {
	want, _ := json.Marshal(sampleStatus())
	current, _ := serve(t, new(Followers))
	for name, guard := range map[string]socketPath{"this release": current, "an earlier one": replyOnce(t, `{"Status":`+string(want)+"}\n")} {
		status, err := ReadFullStatus(guard)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, err := status.JSON(); string(got) != string(want) {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, want)
		}
	}
}

func TestAStatusThatIsCutShortIsAnError(t *testing.T) {
	for _, policy := range []string{"", `{"allow":[{"value":"a.test"}`} {
		if status, err := ReadFullStatus(replyOnce(t, `{"Status":{}}`+"\n"+policy)); !errors.Is(err, ErrNoDaemon) {
			t.Errorf("after %q: got %+v, %v", policy, status, err)
		}
	}
}

// replyOnce answers one request with these bytes.
func replyOnce(t *testing.T, reply string) socketPath {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = conn.Write([]byte(reply))
			conn.Close()
		}
	}()
	return socketPath(path)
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
