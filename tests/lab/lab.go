package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Patience bounds every wait. It is far longer than anything takes, so that a
// busy machine fails no test.
const Patience = 60 * time.Second

// Folders that are new in every lab.
const (
	// Dir is for a test's own files. Only root can write to it.
	Dir = "/run/lab"
	// Home is HOME, TMPDIR and the working directory of commands. Anyone can write to it.
	Home = Dir + "/home"
)

const (
	hostname   = "lab"
	hybridRoot = CgroupRoot + "/unified"
	bpfRoot    = "/sys/fs/bpf"
)

// Lab is the host, which is the calling process, together with its world.
type Lab struct {
	// World is everything beyond the host.
	World *World
	// Outside is a cgroup that is never guarded. Daemons and controls run there.
	Outside *Cgroup

	t       T
	cgroups string // Reaches the cgroup tree whatever the layout is.
}

var inUse atomic.Bool

// New makes a lab that lasts until t ends. It has a new world, an empty cgroup
// tree, /run and /var/log, and an /etc whose changes are thrown away. The host's
// resolver is the world's, and it trusts only the world's certificate authority.
//
// A process holds one lab at a time: make one in each subtest, and do not call t.Parallel.
func New(t T) *Lab {
	t.Helper()
	if !sealed {
		t.Fatalf("lab.New needs lab.Main, lab.Isolate or lab.Program around it")
	}
	if !inUse.CompareAndSwap(false, true) {
		t.Fatalf("a process holds one lab at a time, and another is still open")
	}
	t.Cleanup(func() { inUse.Store(false) })

	l := &Lab{t: t}
	l.mountFolders()
	l.World = newWorld(l)
	l.holdCgroups()
	l.open()
	// Closed sockets of an earlier lab would hold their ports, and send their last bytes to this world.
	l.Outside.Run("ss", "--kill", "--tcp", "--all", "--numeric").OK()
	l.Write("/etc/hosts", "127.0.0.1 localhost "+hostname+"\n::1 localhost\n")
	l.Write("/etc/resolv.conf", "nameserver "+Resolver.String()+"\n")
	l.Write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nservices: files\nprotocols: files\n")
	return l
}

// open gives commands a home and a cgroup, and leads the host to its world.
func (l *Lab) open() {
	l.t.Helper()
	l.must(os.MkdirAll(Home, 0o755))
	l.must(unix.Chmod(Home, 0o1777))
	l.Outside = l.Cgroup("outside")
	l.World.connect()
	l.Write(CAFile, string(authority().pem))
}

// Write replaces a file and returns its path. A relative name is taken from [Dir].
func (l *Lab) Write(name, content string) string {
	l.t.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(Dir, name)
	}
	l.must(os.MkdirAll(filepath.Dir(name), 0o755))
	// A rename replaces a symbolic link, which might point out of the lab.
	l.must(os.WriteFile(name+".new", []byte(content), 0o644))
	l.must(os.Rename(name+".new", name))
	return name
}

// Egressd runs the binary under test as root, outside every guard.
func (l *Lab) Egressd(args ...string) Result {
	l.t.Helper()
	return l.Outside.Run(append([]string{Binary()}, args...)...)
}

// Eventually waits until done is true, and fails the test if it never is.
func (l *Lab) Eventually(what string, done func() bool) {
	l.t.Helper()
	if !poll(done) {
		l.t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Layout is a way in which a machine mounts its cgroups.
type Layout int

// The layouts. A lab starts as Unified.
const (
	Unified   Layout = iota // Version 2 on /sys/fs/cgroup.
	Hybrid                  // A tmpfs there, and version 2 on /sys/fs/cgroup/unified.
	NoCgroup2               // Only the tmpfs.
)

// SetLayout mounts the lab's cgroup tree in another way.
func (l *Lab) SetLayout(layout Layout) {
	l.t.Helper()
	l.must(unix.Unmount(CgroupRoot, unix.MNT_DETACH))
	if layout == Unified {
		l.must(mount("cgroup2", CgroupRoot, ""))
		return
	}
	l.must(mount("tmpfs", CgroupRoot, "mode=755"))
	if layout == Hybrid {
		l.must(os.Mkdir(hybridRoot, 0o755))
		l.must(mount("cgroup2", hybridRoot, ""))
	}
}

func (l *Lab) mountFolders() {
	l.t.Helper()
	for _, folder := range []string{"/run", "/var/log", "/var/lib/egressd"} {
		l.must(os.MkdirAll(folder, 0o755))
		l.mount("tmpfs", folder, "mode=755")
	}
	if exists("/dev/shm") {
		l.mount("tmpfs", "/dev/shm", "")
	}
	l.must(renewEtc())
	l.t.Cleanup(func() { l.must(renewEtc()) })
}

func (l *Lab) mount(kind, target, options string) {
	l.t.Helper()
	l.must(mount(kind, target, options))
	l.t.Cleanup(func() { l.must(unix.Unmount(target, unix.MNT_DETACH)) })
}

// holdCgroups arranges for every process, cgroup and pin to end with the lab.
func (l *Lab) holdCgroups() {
	l.t.Helper()
	root, err := os.Open(CgroupRoot)
	l.must(err)
	l.cgroups = fmt.Sprintf("/proc/self/fd/%d", root.Fd())
	l.t.Cleanup(func() {
		defer root.Close()
		// Daemons go first, or they would make their cgroups again.
		l.must(destroyCgroup(filepath.Join(l.cgroups, "outside")))
		l.must(destroyChildren(l.cgroups))
		for err := error(nil); err == nil; {
			err = unix.Unmount(bpfRoot, unix.MNT_DETACH)
		}
		l.SetLayout(Unified)
	})
}

func (l *Lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("lab: %v", err)
	}
}
