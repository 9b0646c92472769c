package sandbox

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// armDelay is how long a new sandbox does without inotify, and so how long its mirrors may lag
// behind the machine. A process that has an inotify instance waits for the kernel at its exit,
// for longer than a short command takes to run.
const armDelay = 50 * time.Millisecond

// watcher tells when chosen directories, or the mounts, have changed.
type watcher struct {
	mounts  int
	inotify atomic.Int32 // -1 while there is none
}

func newWatcher() (*watcher, error) {
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	w := &watcher{mounts: mounts}
	w.inotify.Store(-1)
	return w, err
}

// watch asks to be told when a name comes or goes in dir.
func (w *watcher) watch(dir string) {
	if inotify := w.inotify.Load(); inotify >= 0 {
		_, _ = unix.InotifyAddWatch(int(inotify), dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR)
	}
}

// changes delivers nil after each burst of changes, or the error that ends it. Until it has an
// inotify instance, of which the machine may have none to spare, it delivers nil after each armDelay.
func (w *watcher) changes() <-chan error {
	// The mounts so far are the init's own, or else the first delivery covers them.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.mounts), Events: unix.POLLPRI}}, 0)
	changes := make(chan error)
	go func() {
		events := make([]byte, 16<<10)
		for inotify := -1; ; changes <- nil {
			timeout := -1
			if inotify < 0 {
				timeout = int(armDelay.Milliseconds())
			}
			ready := []unix.PollFd{{Fd: int32(inotify), Events: unix.POLLIN}, {Fd: int32(w.mounts), Events: unix.POLLPRI}}
			count, err := unix.Poll(ready, timeout)
			switch {
			case err != nil && !errors.Is(err, unix.EINTR):
				changes <- err
				return
			case inotify >= 0:
				_, _ = unix.Read(inotify, events)
			case count == 0:
				inotify, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
				w.inotify.Store(int32(inotify))
			}
		}
	}()
	return changes
}
