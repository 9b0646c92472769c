package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// hider keeps sockets out of this mount namespace.
//
// A mount on a socket falls off when the service makes the socket again. So
// where it can, the hider replaces the directory with a mirror. What the command
// creates directly in a mirror stays in the sandbox, which is right for /run and
// no loss where it cannot write. In its own directories, such as /tmp and its
// home, that would lose work: there each socket is covered once a search has
// found it.
type hider struct {
	watcher  *watcher
	rights   syscall.Credential // Spec.Rights
	mirrored map[string]bool    // fixed at the start: later, the command may be in the real one
	mirrors  []*mirror          // the outermost
	devices  map[uint64]bool    // of the mirrors' file systems

	// While hiding, a mirror shows no socket but the open ones.
	hiding        bool
	refused, open map[string]bool

	// Nothing of the machine's is shown in these, so Codex starts a server of
	// its own. Its sandbox refuses to start if a cover or a bind lies there.
	private map[string]bool
}

func newHider(p plan) (*hider, error) {
	w, err := newWatcher()
	if err != nil {
		return nil, err
	}
	h := &hider{watcher: w, rights: p.Rights, mirrored: map[string]bool{}, private: map[string]bool{}, devices: map[uint64]bool{}, hiding: p.Hiding != nil}
	h.planAgentMirrors(p.Account)
	if h.hiding {
		h.learn(p.Hiding.Sockets)
		h.planSocketMirrors(*p.Hiding, p.Account)
	}
	for path := range p.Files {
		if err := h.makeRoomFor(path, p); err != nil {
			return nil, err
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(h.mirrored)) {
		if h.mirrored[filepath.Dir(dir)] {
			continue
		}
		if err := h.mountMirror(dir); err != nil {
			return nil, fmt.Errorf("mirroring %q: %w", dir, err)
		}
	}
	return h, h.coverAll()
}

func (h *hider) learn(sockets socketPaths) {
	h.refused, h.open = map[string]bool{}, map[string]bool{}
	for _, path := range sockets.Refused {
		h.refused[path] = true
	}
	for _, path := range sockets.Open {
		h.open[path] = !h.refused[path]
	}
}

// obey acts on what an order says of the latest search.
func (h *hider) obey(o order) error {
	if o.Failure != "" {
		return errors.New(o.Failure)
	}
	if o.Sockets == nil {
		return nil
	}
	wasOpen := h.open
	if h.learn(*o.Sockets); maps.Equal(wasOpen, h.open) {
		return h.coverAll()
	}
	return h.update()
}

// update catches up with the machine's directories.
func (h *hider) update() error {
	// Covers first, since a socket is open until it has one.
	err := h.coverAll()
	for _, m := range h.mirrors {
		m.sync()
	}
	return errors.Join(err, h.coverAll())
}

func (h *hider) mountMirror(dir string) error {
	// A symlink here would be somebody's attempt to steer root's mount.
	source, err := pinPath(dir)
	if errors.Is(err, unix.ENOENT) {
		return nil // if it comes, its sockets are covered
	}
	if err != nil {
		return err
	}
	tmpfs, err := newTmpfs()
	if err != nil {
		return err
	}
	m, err := h.newMirror(dir, source, tmpfs)
	if err != nil {
		return err
	}
	if err := attach(tmpfs, source); err != nil {
		return err
	}
	id, err := identify(tmpfs, "")
	h.mirrors, h.devices[id.device] = append(h.mirrors, m), true
	m.sync()
	return err
}

// hides reports whether a mirror leaves that file out.
func (h *hider) hides(path string, id identity) bool {
	if h.private[filepath.Dir(path)] {
		return true
	}
	return h.hiding && id.kind == unix.S_IFSOCK && !h.open[path]
}

// leadsToOpen reports whether path is an open socket, or a folder above one.
func (h *hider) leadsToOpen(path string) bool {
	for socket, isOpen := range h.open {
		if isOpen && strings.HasPrefix(socket+"/", path+"/") {
			return true
		}
	}
	return false
}

func (h *hider) coverAll() error {
	for target := range h.refused {
		if err := h.cover(target); err != nil {
			return fmt.Errorf("covering %q: %w", target, err)
		}
	}
	return nil
}

// cover mounts /dev/null on path if a socket shows there, unless the command
// made that socket itself in a mirror.
func (h *hider) cover(path string) error {
	fd, err := pinPath(path)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
		return err
	}
	if err != nil {
		return nil // nothing to reach there
	}
	defer unix.Close(fd)
	id, err := identify(fd, "")
	if err != nil || id.kind != unix.S_IFSOCK || h.devices[id.device] {
		return err
	}
	if err := bind(unix.AT_FDCWD, os.DevNull, fd); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil // it was removed meanwhile
}
