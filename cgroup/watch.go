package cgroup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Watch tells when a group is made again, and when groups are made below it.
type Watch struct {
	group   Group
	fd      int
	inotify *os.File
	dirs    map[int32]string
	buffer  [4096]byte
}

// NewWatch starts to watch g.
func NewWatch(g Group) (*Watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch the cgroup (fs.inotify.max_user_instances): %w", err)
	}
	w := &Watch{group: g, fd: fd, inotify: os.NewFile(uintptr(fd), "inotify"), dirs: map[int32]string{}}
	dir := g.Path
	for range strings.Count(g.Name, "/") + 1 { // its parents may be made again too
		dir = filepath.Dir(dir)
		w.add(dir)
	}
	w.enter(g.Path)
	return w, nil
}

// Next waits for new groups, for no longer than limit unless that is 0. The groups have no ID.
// It reports false once the watch is closed.
func (w *Watch) Next(limit time.Duration) (made []Group, open bool) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = w.inotify.SetReadDeadline(deadline) // if it is closed, Read says so
	size, err := w.inotify.Read(w.buffer[:])
	for events := w.buffer[:size]; len(events) >= unix.SizeofInotifyEvent; {
		var event unix.InotifyEvent
		_, _ = binary.Decode(events, binary.NativeEndian, &event)
		name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:][:event.Len])
		events = events[unix.SizeofInotifyEvent+event.Len:]
		if dir, known := w.dirs[event.Wd]; known && event.Mask&unix.IN_CREATE != 0 {
			made = append(made, w.enter(filepath.Join(dir, name))...)
		} else if known && event.Mask&unix.IN_DELETE != 0 {
			w.leave(filepath.Join(dir, name))
		}
	}
	return made, err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

// enter watches what matters of a new folder, and returns the groups that it holds already.
func (w *Watch) enter(top string) (found []Group) {
	_ = filepath.WalkDir(top, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // groups come and go
		}
		rest, inside := below(w.group.Path, dir)
		if _, above := below(dir, w.group.Path); !inside && !above {
			return filepath.SkipDir
		}
		if w.add(dir); inside {
			found = append(found, Group{Name: path.Join(w.group.Name, rest), Path: dir})
		}
		return nil
	})
	return found
}

func (w *Watch) add(dir string) {
	if id, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_ONLYDIR); err == nil {
		w.dirs[int32(id)] = dir
	}
}

// leave ends a watch by hand, as cgroupfs does not when a folder is removed.
func (w *Watch) leave(gone string) {
	for id, dir := range w.dirs {
		if dir == gone {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(id))
			delete(w.dirs, id)
		}
	}
}

// Close ends the watch, and any wait in Next.
func (w *Watch) Close() { w.inotify.Close() }
