//go:build linux

package control

import (
	"encoding/json"
	"maps"
	"net"
	"sync"
	"time"
)

const (
	changeNotice = '!'
	// followerPatience is how long a follower may take over one change. One that is slower is
	// dropped, and catches up when it has connected again.
	followerPatience = time.Second
)

// Followers are the upgraded daemons that hold their remaining connections to this one's policy.
// The zero value has none.
type Followers struct {
	mu    sync.Mutex
	conns map[*net.UnixConn]*sync.Mutex
}

func (f *Followers) add(conn *net.UnixConn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if json.NewEncoder(conn).Encode(Reply{}) != nil {
		conn.Close()
		return
	}
	if f.conns == nil {
		f.conns = map[*net.UnixConn]*sync.Mutex{}
	}
	f.conns[conn] = new(sync.Mutex)
}

// Notify returns once each follower has applied the policy that is in force.
func (f *Followers) Notify() {
	f.mu.Lock()
	conns := maps.Clone(f.conns)
	f.mu.Unlock()
	var notifying sync.WaitGroup
	for conn, turn := range conns {
		notifying.Go(func() {
			turn.Lock()
			defer turn.Unlock()
			if notify(conn) != nil {
				conn.Close()
				f.mu.Lock()
				defer f.mu.Unlock()
				delete(f.conns, conn)
			}
		})
	}
	notifying.Wait()
}

func notify(conn *net.UnixConn) error {
	notice := []byte{changeNotice}
	_ = conn.SetDeadline(time.Now().Add(followerPatience)) // fails only where Write will
	_, err := conn.Write(notice)
	if err == nil {
		_, err = conn.Read(notice)
	}
	return err
}

func (f *Followers) dropAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for conn := range f.conns {
		conn.Close()
	}
	f.conns = nil
}
