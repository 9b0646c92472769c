package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// anyName asks for all of a directory's entries.
const anyName = ""

// armDelay is how long a new sandbox's mirrors may lag behind the machine.
const armDelay = 50 * time.Millisecond

// watcher tells when chosen directory entries, or the mounts, have changed.
type watcher struct {
	inotify, mounts int
	// armed is set once watches are wanted. A process that has had one waits
	// for the kernel at its exit, longer than a short command takes to run.
	armed bool

	mu     sync.Mutex
	wanted map[watchedName]bool
}

type watchedName struct {
	dir  int32 // inotify's number for it
	name string
}

func newWatcher() (*watcher, error) {
	inotify, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("no inotify instance is free (raise fs.inotify.max_user_instances): %w", err)
	}
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return &watcher{inotify: inotify, mounts: mounts, wanted: map[watchedName]bool{}}, err
}

// forgetMounts consumes the news of mounts that the init made itself.
func (w *watcher) forgetMounts() {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.mounts), Events: unix.POLLPRI}}, 0)
}

// watch asks to be told when name comes or goes in dir. If dir is missing, the
// watch on its parent tells when to ask again.
func (w *watcher) watch(dir, name string) {
	if !w.armed {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if id, err := unix.InotifyAddWatch(w.inotify, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR); err == nil {
		w.wanted[watchedName{int32(id), name}] = true
	}
}

// changes delivers nil after each burst of changes, or the error that ends it.
// The first comes after armDelay at the latest, for what was not watched.
func (w *watcher) changes() <-chan error {
	changes := make(chan error)
	go func() {
		events := make([]byte, 16<<10)
		for timeout := int(armDelay.Milliseconds()); ; timeout = -1 {
			ready := []unix.PollFd{{Fd: int32(w.inotify), Events: unix.POLLIN}, {Fd: int32(w.mounts), Events: unix.POLLPRI}}
			if _, err := unix.Poll(ready, timeout); err != nil && !errors.Is(err, unix.EINTR) {
				changes <- err
				return
			}
			n, _ := unix.Read(w.inotify, events)
			if timeout >= 0 || ready[1].Revents != 0 || w.matters(events[:max(n, 0)]) {
				changes <- nil
			}
		}
	}()
	return changes
}

// matters picks through a buffer of struct inotify_event, since /tmp is busy.
func (w *watcher) matters(events []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(events) >= unix.SizeofInotifyEvent {
		dir, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
		if mask&unix.IN_Q_OVERFLOW != 0 || w.wanted[watchedName{dir, name}] || w.wanted[watchedName{dir, anyName}] {
			return true
		}
		events = events[end:]
	}
	return false
}
