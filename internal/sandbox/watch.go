package sandbox

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// armDelay is how long a new sandbox's mirrors may lag behind the machine.
const armDelay = 50 * time.Millisecond

// watcher tells when chosen directories, or the mounts, have changed.
type watcher struct {
	inotify, mounts int
	// armed is set once watches are wanted. A process that has had one waits
	// for the kernel at its exit, longer than a short command takes to run.
	armed bool
}

func newWatcher() (*watcher, error) {
	inotify, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("no inotify instance is free (raise fs.inotify.max_user_instances): %w", err)
	}
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return &watcher{inotify: inotify, mounts: mounts}, err
}

// forgetMounts consumes the news of mounts that the init made itself.
func (w *watcher) forgetMounts() {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.mounts), Events: unix.POLLPRI}}, 0)
}

// watch asks to be told when a name comes or goes in dir.
func (w *watcher) watch(dir string) {
	if w.armed {
		_, _ = unix.InotifyAddWatch(w.inotify, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR)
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
			_, _ = unix.Read(w.inotify, events)
			changes <- nil
		}
	}()
	return changes
}
