//go:build linux

package sockets

import (
	"errors"

	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
)

// EndUnsettled ends the connections that have not passed the name check. It must come before the
// hooks leave a cgroup that has emptied: a dead process's socket still sends what it had queued.
func EndUnsettled(guard *loader.Guard) error {
	ns, err := netns.Home()
	if err != nil {
		return err
	}
	var unsettled []loader.SocketID
	err = Each(ns, guard, nil, func(socket Socket) {
		if !socket.Listening && !socket.State.Settled() {
			unsettled = append(unsettled, socket.ID)
		}
	})
	if err != nil || unsettled == nil {
		return err
	}
	destroyer, err := NewDestroyer(ns)
	if err != nil {
		return err
	}
	defer destroyer.Close()
	for _, id := range unsettled {
		err = errors.Join(err, destroyer.Destroy(id))
	}
	return err
}
