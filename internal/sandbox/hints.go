package sandbox

import (
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxHintedDirs bounds the watches that the command can make egressd hold.
	maxHintedDirs = 512
	// bindDelay is ample for a socket whose file has appeared to show in a search.
	bindDelay = time.Millisecond
)

// hints tells at once of a socket that appears in a likely directory, or in a new one below it.
// The search finds the others a little later, so nothing here has to succeed.
type hints struct {
	bound   chan struct{}
	inotify *os.File
	fd      int

	mu   sync.Mutex
	dirs map[int32]string
}

func newHints(dirs ...string) *hints {
	h := &hints{bound: make(chan struct{}, 1), dirs: map[int32]string{}}
	h.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	h.inotify = os.NewFile(uintptr(h.fd), "inotify")
	for _, dir := range dirs {
		h.watch(dir)
	}
	go h.read()
	return h
}

func (h *hints) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fd = -1
	go h.inotify.Close() // the kernel takes its time over the watches
}

func (h *hints) watch(dir string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.dirs) >= maxHintedDirs {
		return
	}
	if id, err := unix.InotifyAddWatch(h.fd, dir, unix.IN_CREATE|unix.IN_ONLYDIR); err == nil {
		h.dirs[int32(id)] = dir
	}
}

func (h *hints) read() {
	buffer := make([]byte, 16<<10)
	for size, err := h.inotify.Read(buffer); err == nil; size, err = h.inotify.Read(buffer) {
		for events := buffer[:size]; len(events) >= unix.SizeofInotifyEvent; {
			var event unix.InotifyEvent
			_, _ = binary.Decode(events, binary.NativeEndian, &event)
			h.notice(event, unix.ByteSliceToString(events[unix.SizeofInotifyEvent:][:event.Len]))
			events = events[unix.SizeofInotifyEvent+event.Len:]
		}
	}
}

func (h *hints) notice(event unix.InotifyEvent, name string) {
	h.mu.Lock()
	path := filepath.Join(h.dirs[event.Wd], name)
	if event.Mask&unix.IN_IGNORED != 0 {
		delete(h.dirs, event.Wd)
	}
	h.mu.Unlock()
	if event.Mask&unix.IN_ISDIR != 0 {
		h.watch(path) // a socket may be in it already
	} else if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	time.AfterFunc(bindDelay, func() {
		select {
		case h.bound <- struct{}{}:
		default:
		}
	})
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
