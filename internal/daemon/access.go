//go:build linux

package daemon

import (
	"cmp"
	"os/user"
	"strconv"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

// Authorize implements control.Handler. The socket's mode has already kept out all but root and
// the readers' group.
func (h handler) Authorize(peer control.Peer, request control.Request) error {
	if request.Op.OnlyReads() {
		return nil
	}
	return registry.MayChange(peer.PID, peer.UID)
}

// author names who makes a request. Root may speak for the user behind sudo.
func author(peer control.Peer, request control.Request) string {
	name := strconv.Itoa(peer.UID)
	if account, err := user.LookupId(name); err == nil {
		name = account.Username
	}
	if peer.UID == 0 {
		return cmp.Or(request.By, name)
	}
	return name
}
