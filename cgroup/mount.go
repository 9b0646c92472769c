package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// ErrNoV2 reports a machine, or a container, with no cgroup v2 file system.
var ErrNoV2 = errors.New("cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1, or mount it with `mount -t cgroup2 none DIR`")

// usualMount is where the unified layout has cgroup v2, and the hybrid layout
// a tmpfs that holds it.
const usualMount = "/sys/fs/cgroup"

// tree is the part of the cgroup v2 hierarchy that this process can see.
type tree struct {
	dir string // the mount point
	// root is the mounted cgroup as /proc spells it, from the root of this
	// process's cgroup namespace: "/", "/docker/abc" or "/../..".
	root string
	// descent leads from root down to the namespace's root, where root is above it.
	descent string
}

var mounted = sync.OnceValues(findTree)

func findTree() (tree, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil {
		return tree{}, fmt.Errorf("looking for the cgroup v2 mount (is /proc mounted?): %w", err)
	}
	// Of several mounts on one point the last is in view, and maybe none is.
	slices.Reverse(mounts)
	mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return !isCgroup2(m.Mountpoint) })
	if len(mounts) == 0 {
		return tree{}, ErrNoV2
	}
	usual := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
		return m.Mountpoint == usualMount || m.Mountpoint == usualMount+"/unified"
	})
	chosen := mounts[max(usual, 0)]
	t := tree{dir: chosen.Mountpoint, root: chosen.Root}
	if path.Base(t.root) == ".." {
		t.descent, err = t.findDescent()
	}
	return t, err
}

func isCgroup2(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// findDescent serves a mount that is older than the cgroup namespace. The
// kernel then tells how deep the namespace's root lies but not its name, so
// look at that depth for the cgroup that holds this process.
func (t tree) findDescent() (string, error) {
	own, err := procPathOf(os.Getpid())
	if err != nil {
		return "", err
	}
	candidates, _ := filepath.Glob(t.dir + strings.ReplaceAll(t.root, "..", "*"))
	for _, dir := range candidates {
		if pids, _ := readProcs(filepath.Join(dir, own)); slices.Contains(pids, os.Getpid()) {
			return strings.TrimPrefix(dir, t.dir), nil
		}
	}
	return "", fmt.Errorf("%s belongs to another cgroup namespace: mount cgroup2 afresh in this one", t.dir)
}

// nameOf turns a path from /proc/PID/cgroup into a Group's Name, which starts
// with ".." if the cgroup lies outside the mount.
func (t tree) nameOf(procPath string) string {
	if t.descent != "" {
		return joinName(t.descent, procPath)
	}
	if rest, ok := below(t.root, procPath); ok {
		return rest
	}
	return path.Join("..", procPath)
}

// joinName makes a Name of path elements, keeping any ".." that climbs out.
func joinName(elements ...string) string {
	if name := path.Join(".", strings.Join(elements, "/")); name != "." {
		return name
	}
	return ""
}

// below returns what follows dir in p, if p is dir or lies under it.
func below(dir, p string) (rest string, ok bool) {
	if p == dir {
		return "", true
	}
	return strings.CutPrefix(p, strings.TrimSuffix(dir, "/")+"/")
}

// group describes the cgroup of that name, whether or not it exists.
func (t tree) group(name string) (Group, error) {
	if outside(name) {
		return Group{Name: name}, nil
	}
	g := Group{Name: name, Path: filepath.Join(t.dir, name)}
	var st unix.Stat_t
	switch err := unix.Stat(g.Path+"/", &st); {
	case err == nil:
		g.ID = st.Ino
	case !errors.Is(err, unix.ENOENT):
		return Group{}, fmt.Errorf("%q is not a cgroup: %w", g.Path, err)
	}
	return g, nil
}

func outside(name string) bool {
	_, ok := below("..", name)
	return ok
}
