// Package unixsockets lists the Unix sockets of services that would act for an agent
// outside its cgroup, and so outside its guard.
package unixsockets

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/egressd/egressd/cgroup"
)

// Socket is one way to reach such a service.
type Socket struct {
	// Path is as a client types it; "@name" is an abstract socket.
	Path    string
	Service string
	// Quiet is set where libc probes the socket and falls back by itself, so a
	// refusal is no news.
	Quiet bool
	// Present is set if the socket is there now.
	Present bool
}

// Finder finds exits. The zero value is ready. It remembers who owns each
// listening socket, so it walks /proc only when a new one has appeared.
type Finder struct {
	mu     sync.Mutex
	owners map[uint32]owner // by socket inode; the zero owner is of no interest
}

// Find returns, sorted by path, the well-known sockets whether present or not,
// and those on which a tmux server, ssh master, bus, container engine or agent's
// background server outside guard is listening. A socket below /run comes in its
// /var/run spelling too.
// If the search for listeners fails, the well-known ones come with the error.
func (f *Finder) Find(guard cgroup.Group) ([]Socket, error) {
	live, err := f.findLive(guard)
	var all []Socket
	for _, s := range append(wellKnown(), live...) {
		for _, s.Path = range Spellings(s.Path) {
			all = append(all, s)
		}
	}
	// Stable, so that of two entries for a path the well-known one stays.
	slices.SortStableFunc(all, func(a, b Socket) int { return cmp.Compare(a.Path, b.Path) })
	return slices.CompactFunc(all, func(a, b Socket) bool { return a.Path == b.Path }), err
}

// Spellings returns the usual names of a socket: two for one below /run or
// /var/run, else the path alone. A rule for either is meant for both.
func Spellings(path string) []string {
	if short := strings.TrimPrefix(path, "/var"); strings.HasPrefix(short, "/run/") {
		return []string{short, "/var" + short}
	}
	return []string{path}
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}
