package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/boottime"
)

// The kernel verifies programs anew for each set of maps, which is most of the time that a run takes to
// start. So the pins of a run that has ended are set aside, and a later guard empties the maps and
// attaches the same programs.
//
// The map of sockets cannot be emptied. The hooks therefore stay on the removed cgroup, from which the
// kernel takes them when its last socket has closed. Only then is the guard used again.
const (
	recycledRoot = pinRoot + "-recycled"
	maxRecycled  = 3
	// maxRecycledEntries bounds the memory that an ended run holds, and the time to empty its maps.
	maxRecycledEntries = 4096
)

// recycledSuffix ends the names of the guards that this process may take. They have its programs, and
// were made in its own cgroup, to which the kernel goes on charging their memory.
var recycledSuffix = sync.OnceValues(func() (string, error) {
	self, err := cgroup.Of(os.Getpid())
	digest := bpf.Digest()
	return fmt.Sprintf("_%x_%t_%d", digest[:12], Supported().ReadsKernel, self.ID), err
})

// Recycle is Remove for a guard that this process has made and attached, and whose cgroup is gone.
func Recycle(name string) error {
	suffix, err := recycledSuffix()
	g, openErr := Open(name)
	if openErr != nil {
		return Remove(name)
	}
	defer g.Close()
	if err != nil || !g.holdsAtMost(maxRecycledEntries) || os.MkdirAll(recycledRoot, 0o700) != nil ||
		os.Rename(g.dir, fmt.Sprintf("%s/%020d%s", recycledRoot, boottime.Now(), suffix)) != nil {
		return Remove(name)
	}
	return errors.Join(withdraw(g.dir), keepRecycled(maxRecycled))
}

// RemoveRecycled removes what Recycle has set aside.
func RemoveRecycled() error {
	err := keepRecycled(0)
	_ = os.Remove(recycledRoot) // which fails if a run has just ended
	return err
}

// recycled lists the folders, the oldest first.
func recycled() []string {
	dirs, _ := filepath.Glob(recycledRoot + "/*") // the pattern is well formed
	return dirs
}

// keepRecycled removes the guards past the newest few. It spares any that a process has open.
func keepRecycled(count int) (err error) {
	dirs := recycled()
	for _, dir := range dirs[:max(0, len(dirs)-count)] {
		if lock, inUse := tryLock(dir, unix.LOCK_EX); inUse == nil {
			if failed := unpin(dir); !errors.Is(failed, ErrNotPinned) {
				err = errors.Join(err, failed)
			}
			lock.Close()
		}
	}
	return err
}

// takeRecycled moves a recycled guard to dir, with its maps as a new guard's, or returns nil. The
// caller holds the shared lock that it returns until the guard is open. Otherwise keepRecycled, which
// may have opened the folder under its old name, could lock the caller out.
func takeRecycled(dir string) *os.File {
	suffix, err := recycledSuffix()
	if err != nil {
		return nil
	}
	for _, old := range recycled() {
		if !strings.HasSuffix(old, suffix) {
			continue
		}
		lock, err := tryLock(old, unix.LOCK_EX)
		if err != nil {
			continue
		}
		if isReleased(old) && emptyMaps(old) == nil && unix.Flock(int(lock.Fd()), unix.LOCK_SH) == nil && os.Rename(old, dir) == nil {
			return lock
		}
		lock.Close()
	}
	return nil
}

// isReleased reports whether the guard in dir has every hook, and the kernel has taken each off its cgroup.
func isReleased(dir string) bool {
	return !slices.ContainsFunc(supportedHooks(), func(h hook) bool {
		info, err := (&Guard{dir: dir}).describeLink(h.name)
		return err != nil || info.Cgroup().CgroupId != 0
	})
}

// openRecycled opens a guard that takeRecycled has moved, with the programs that its old links hold.
func openRecycled(dir string) (*Guard, error) {
	g, err := open(dir, notPinned)
	if err != nil {
		return nil, err
	}
	programs := &Programs{g, &ebpf.Collection{Programs: map[string]*ebpf.Program{}}, map[string]ebpf.AttachType{}}
	g.verified.Store(programs)
	for _, hook := range supportedHooks() {
		info, err := g.describeLink(hook.name)
		if err == nil {
			programs.hookTypes[hook.name] = ebpf.AttachType(info.Cgroup().AttachType)
			programs.collection.Programs[hook.name], err = ebpf.NewProgramFromID(info.Program)
		}
		if err != nil {
			g.Close()
			return nil, fmt.Errorf("take over the %s hook: %w", hook.name, err)
		}
	}
	return g, nil
}
