//go:build linux

package unixsockets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/loader"
)

// Socket is a listener as one guard sees it.
type Socket struct {
	loader.Listener
	// Outside is set unless it was made inside that guard.
	Outside bool
	// Paths are all that lead to its file in this mount namespace, with no symlink.
	Paths []string
}

// Search finds the listeners around one guard. No agent can make its result long.
type Search struct {
	Guard cgroup.Group
	// Everywhere adds the network namespaces of unguarded processes to this one: a socket's file can be
	// reached from any.
	Everywhere bool

	guards     map[uint64]cgroup.Group
	namespaces []int // a process in each
}

// Find lists the sockets, those of unguarded processes first.
func (s *Search) Find() ([]Socket, error) {
	if err := s.survey(); err != nil {
		return nil, err
	}
	listeners, err := s.list()
	if err != nil {
		return nil, err
	}
	return s.locate(listeners)
}

// survey learns which cgroups are guarded, and which network namespaces the others use.
func (s *Search) survey() error {
	names, err := loader.Pinned()
	if err != nil {
		return err
	}
	s.guards = map[uint64]cgroup.Group{s.Guard.ID: s.Guard}
	for _, name := range append(names, s.Guard.Name) { // its cgroup may have been made again
		if group, err := cgroup.Resolve(name); err == nil {
			s.guards[group.ID] = group
		}
	}
	delete(s.guards, 0) // those that are gone
	if s.namespaces = nil; !s.Everywhere {
		return nil
	}
	root, err := cgroup.Resolve("")
	if err != nil {
		return err
	}
	pids, err := root.ProcsExcept(func(id uint64) bool { return s.guards[id].ID != 0 })
	home, _ := netns.InodeOf(os.Getpid())
	seen := map[uint64]bool{home: true}
	for _, pid := range pids {
		if inode, err := netns.InodeOf(pid); err == nil && !seen[inode] {
			seen[inode], s.namespaces = true, append(s.namespaces, pid)
		}
	}
	return err
}

func (s *Search) list() ([]loader.Listener, error) {
	all, err := s.listHere()
	for _, pid := range s.namespaces {
		ns, gone := netns.Of(pid)
		if gone != nil {
			continue
		}
		err = cmp.Or(err, ns.Do(func() error {
			more, err := s.listHere()
			// An abstract name means nothing in another namespace.
			all = append(all, slices.DeleteFunc(more, func(l loader.Listener) bool { return strings.HasPrefix(l.Name, "@") })...)
			return err
		}))
		ns.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("search for Unix sockets: %w", err)
	}
	slices.SortStableFunc(all, func(a, b loader.Listener) int { return cmp.Compare(a.Guard, b.Guard) })
	return all, nil
}

func (s *Search) listHere() ([]loader.Listener, error) {
	if !loader.Supported().ReadsKernel {
		return listByDiagnostics(s.Guard)
	}
	ids := make([]uint64, 0, len(s.guards))
	for id := range s.guards {
		ids = append(ids, id)
	}
	listeners, err := loader.Listeners(s.Guard.Name, ids)
	if !errors.Is(err, loader.ErrTooManySockets) {
		return listeners, err
	}
	more, err := listByDiagnostics(s.Guard)
	return append(listeners, more...), err
}

func (s *Search) locate(listeners []loader.Listener) ([]Socket, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	byDevice := map[uint64][]*mountinfo.Info{}
	for _, m := range mounts {
		device := unix.Mkdev(uint32(m.Major), uint32(m.Minor))
		byDevice[device] = append(byDevice[device], m)
	}
	sockets := make([]Socket, len(listeners))
	for i, l := range listeners {
		if l.File.Device != 0 && l.File.Path == "" && l.Guard == 0 {
			return nil, fmt.Errorf("the Unix socket that %s bound as %q lies too deep to be hidden: stop that program", printable.String(l.Holder), l.Name)
		}
		sockets[i] = Socket{l, l.Guard == 0 || !s.Guard.Contains(s.guards[l.Guard]), pathsOf(l, byDevice[l.File.Device])}
	}
	return sockets, nil
}

// pathsOf finds a socket's file under each mount of its file system.
func pathsOf(l loader.Listener, mounts []*mountinfo.Info) (paths []string) {
	if l.File.Path == "" {
		if l.File.Inode == 0 || l.File.Device != 0 {
			return nil
		}
		// The diagnostics give only the bound name.
		if path, err := filepath.EvalSymlinks(l.Name); err == nil && filepath.IsAbs(path) {
			return []string{path}
		}
		return nil
	}
	for _, m := range mounts {
		rest, shown := strings.CutPrefix(l.File.Path+"/", strings.TrimSuffix(m.Root, "/")+"/")
		if !shown {
			continue
		}
		path := filepath.Join(m.Mountpoint, rest)
		if paths = append(paths, path); l.File.Relinked && l.Guard == 0 {
			paths = append(paths, linksBeside(path, l.File.Inode)...)
		}
	}
	return paths
}

// linksBeside finds the other names of a socket in its folder. An ssh master binds one name, links the
// socket to its ControlPath and removes the first.
func linksBeside(path string, inode uint64) (links []string) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		var st unix.Stat_t
		if link := filepath.Join(filepath.Dir(path), entry.Name()); entry.Type() == fs.ModeSocket && unix.Lstat(link, &st) == nil && st.Ino == inode {
			links = append(links, link)
		}
	}
	return links
}

// OutsideNames returns the listeners that are held outside the guard, under each name by which a client
// is likely to ask for them.
func OutsideNames(sockets []Socket) (named []loader.Listener) {
	own := map[string]bool{}
	for _, s := range sockets {
		own[s.Name] = own[s.Name] || !s.Outside
	}
	for _, s := range sockets {
		names := slices.Clone(s.Paths)
		if (strings.HasPrefix(s.Name, "@") || filepath.IsAbs(s.Name) && s.File.Inode != 0) && !own[s.Name] {
			names = append(names, s.Name)
		}
		for _, name := range names {
			if strings.HasPrefix(name, "/run/") {
				names = append(names, "/var"+name)
			}
		}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			if s.Outside && len(name) <= len(unix.RawSockaddrUnix{}.Path) {
				named = append(named, loader.Listener{Name: name, Holder: s.Holder})
			}
		}
	}
	return named
}

// IsOwn reports whether a socket of the guard's has that name now.
func IsOwn(guard cgroup.Group, name string) bool {
	found, _ := (&Search{Guard: guard}).Find()
	return slices.ContainsFunc(found, func(s Socket) bool { return !s.Outside && (s.Name == name || slices.Contains(s.Paths, name)) })
}
