//go:build linux

package daemon

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
)

const (
	// maxOutposts bounds what an agent that makes namespaces without end can cost.
	maxOutposts = 256
	// initialPIDNamespace is PROC_PID_INIT_INO.
	initialPIDNamespace = 0xeffffffc
)

// outposts holds the daemon's outpost in each network namespace that it serves.
type outposts struct {
	home    *outpost
	lookups upstreamQuota

	mu      sync.Mutex
	byInode map[uint64]*outpost // nil once closed
	earlier map[uint64]uint16   // the ports of the daemon before, by cookie
}

func (s *outposts) all() []*outpost {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byInode))
}

// byCookie returns the outpost of a namespace, or nil. Sockets older than the guard may have none
// on record, and are looked for at home.
func (s *outposts) byCookie(cookie uint64) *outpost {
	if cookie == 0 || cookie == s.home.ns.Cookie {
		return s.home
	}
	for _, o := range s.all() {
		if o.ns.Cookie == cookie {
			return o
		}
	}
	return nil
}

func (d *Daemon) openHome() error {
	ns, err := netns.Home()
	if err != nil {
		return err
	}
	var pids unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &pids); err != nil {
		return fmt.Errorf("find the PID namespace: %w", err)
	}
	d.identity = loader.Daemon{Tag: loader.TagFor(d.cgroup().ID), Netns: ns.Cookie}
	if pids.Ino != initialPIDNamespace {
		d.identity.PIDNamespace = uint32(pids.Ino)
	}
	s := &d.outposts
	if s.earlier, err = d.kernel.DaemonPorts(); err != nil {
		return err
	}
	for cookie := range s.earlier {
		if cookie != ns.Cookie {
			d.warn(d.kernel.ForgetNamespace(cookie)) // the survey finds those that still exist
		}
	}
	s.home = d.newOutpost(ns, nil)
	s.home.routed.Store(true)
	s.byInode = map[uint64]*outpost{ns.Inode: s.home}
	return s.home.start(s.earlier[ns.Cookie])
}

// visit serves a process's network namespace if it has at least that reach, and reports whether
// the process is in a served namespace other than the daemon's.
func (d *Daemon) visit(pid int, least netns.Reach) bool {
	s := &d.outposts
	inode, err := netns.InodeOf(pid)
	if err != nil || inode == s.home.ns.Inode {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byInode[inode] != nil || s.byInode == nil || len(s.byInode) >= maxOutposts {
		return s.byInode[inode] != nil
	}
	// In this order, a process that ends meanwhile fails Of, and is not taken for no container's.
	siblings := container.Siblings(pid)
	ns, err := netns.Of(pid)
	if err != nil {
		return false
	}
	if ns.Inode != inode || least > netns.Isolated && ns.Reach() < least {
		ns.Close()
		return false
	}
	o := d.newOutpost(ns, siblings)
	if err := o.start(s.earlier[ns.Cookie]); err != nil {
		d.warn(fmt.Errorf("lookups will fail in the network namespace of process %d: %w", pid, err))
		o.close()
		return false
	}
	s.byInode[inode] = o
	return true
}

// surveyNamespaces serves each namespace of the cgroup that has a network, and lets go of those
// that have emptied. An agent's own sandbox makes an isolated one for every command.
func (d *Daemon) surveyNamespaces() {
	served := d.outposts.all()
	pids, err := d.cgroup().Procs()
	if err != nil {
		return
	}
	inhabited := map[uint64]bool{d.outposts.home.ns.Inode: true}
	for _, pid := range pids {
		if inode, err := netns.InodeOf(pid); err == nil && !inhabited[inode] {
			inhabited[inode] = true
			d.visit(pid, netns.Linked)
		}
	}
	for _, o := range served {
		if !inhabited[o.ns.Inode] {
			d.leave(o)
		}
	}
}

func (d *Daemon) leave(o *outpost) {
	d.outposts.mu.Lock()
	delete(d.outposts.byInode, o.ns.Inode)
	d.outposts.mu.Unlock()
	o.close()
	d.warn(d.kernel.ForgetNamespace(o.ns.Cookie))
}

// resetFilters has every lookup judged afresh.
func (d *Daemon) resetFilters() {
	for _, o := range d.outposts.all() {
		if o == d.outposts.home {
			o.filter.Reset(d.Policy().ExactNames())
		} else {
			o.filter.Reset(nil)
		}
	}
}

func (d *Daemon) closeOutposts() {
	d.mu.Lock() // waits out a change that a timer began
	defer d.mu.Unlock()
	served := d.outposts.all()
	d.outposts.mu.Lock()
	d.outposts.byInode = nil
	d.outposts.mu.Unlock()
	for _, o := range served {
		o.close()
	}
}
