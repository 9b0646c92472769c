//go:build linux

package daemon

import (
	"cmp"
	"errors"
	"os/user"
	"slices"
	"strconv"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

// Authorize implements control.Handler. The socket's mode has already kept out all but root and
// the group egressd.
func (h handler) Authorize(peer control.Peer, request control.Request) error {
	entry := h.served.entry
	switch {
	case peer.UID != 0 && entry.IsRun() && !entry.IsOwnedBy(peer.UID):
		return errors.New("that guard is another user's run")
	case peer.UID != 0 && !request.Op.OnlyReads() && (!entry.IsRun() || !slices.Contains(steering, request.Op)):
		return errors.New("this needs root: run it with sudo")
	case peer.UID != 0 && entry.IsRun():
		// The run's own agent has this user's id, so only its cgroup tells the two apart.
		return peer.Examine(func(pid int) error { return checkPlace(entry, request.Op, pid) })
	case peer.PID == 0 && request.Op.OnlyReads():
		return nil // a reader outside the daemon's PID namespace, as on a container's host
	}
	return checkPlace(entry, request.Op, peer.PID)
}

// steering is what a user may change on a run of their own.
var steering = []control.Op{control.OpAllowFor, control.OpPause, control.OpApprove, control.OpRefuse, control.OpReload}

// checkPlace refuses a process that is under a guard. Of its own guard, it may still ask for
// explanations, and read all that the group can if that guard is the machine's.
func checkPlace(entry registry.Entry, op control.Op, pid int) error {
	over, isGuarded, err := registry.Over(pid)
	if !isGuarded || over == entry && (op == control.OpExplain || op.OnlyReads() && !entry.IsRun()) {
		return err
	}
	return registry.InsideError(over)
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
