//go:build linux

package guard

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/policy"
)

// searchPatience is how long a caller waits for a fresh search before it takes the last.
const searchPatience = 30 * time.Millisecond

// hostSockets is what the guard knows of the ways out through this machine.
type hostSockets struct {
	finder          unixsockets.Finder
	search, findRaw *chore
	raw             atomic.Pointer[[]string]

	mu       sync.Mutex // orders writes of the kernel's rules
	policy   *policy.Policy
	found    []unixsockets.Socket
	refusing []string
}

// stageHostSockets gives the kernel a policy's word on the Unix sockets that have been found.
func (g *Guard) stageHostSockets(p *policy.Policy) error {
	h := &g.hostSockets
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.policy == nil {
		h.found, _ = h.finder.Find(g.cgroup())
	}
	h.policy = p
	return g.writeUnixRules()
}

func (g *Guard) writeUnixRules() error {
	h := &g.hostSockets
	rules := unixsockets.Rules(h.policy.WithPause(0), h.found) // the kernel applies the pause itself
	h.refusing = unixsockets.Refused(rules)
	return g.kernel.SetUnixRules(rules)
}

// watchHostSockets keeps looking for new services, and for processes that could send raw packets.
func (g *Guard) watchHostSockets() {
	h := &g.hostSockets
	h.search = g.newChore(2*tick, func() {
		found, err := h.finder.Find(g.cgroup())
		h.mu.Lock()
		defer h.mu.Unlock()
		if err == nil {
			h.found = found
			err = g.writeUnixRules()
		}
		g.warn(err)
	})
	h.findRaw = g.newChore(0, func() {
		names, _ := container.WithRawSockets(g.cgroup())
		h.raw.Store(&names)
	})
}

// Exits returns the Unix sockets that the policy refuses, for the sandbox to hide.
func (g *Guard) Exits() []string {
	h := &g.hostSockets
	awaitAtMost(h.search.request(), searchPatience)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.refusing
}

func (g *Guard) isOwnSocket(path string) bool { return !unixsockets.IsExit(g.cgroup(), path) }

func (g *Guard) hostSocketWarnings() []string {
	awaitAtMost(g.hostSockets.findRaw.request(), searchPatience)
	if names := g.hostSockets.raw.Load(); names != nil && len(*names) > 0 {
		return []string{container.RawSocketWarning(*names)}
	}
	return nil
}
