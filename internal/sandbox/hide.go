package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSymlinks is the kernel's own limit for one path.
const maxSymlinks = 40

// hider keeps sockets out of this mount namespace.
//
// A mount on a socket falls off when the service makes the socket again. So
// where it can, the hider replaces the directory with a mirror. What the command
// creates directly in a mirror stays in the sandbox, which is right for /run and
// no loss where it cannot write. In its own directories, such as /tmp and its
// home, that would lose work: there the socket is covered, and covered again
// when it comes back.
type hider struct {
	watcher  *watcher
	paths    map[string]bool // as given
	targets  map[string]bool // wherever those have led
	mirrored map[string]bool // fixed at the start: later, the command may be in the real one
	mirrors  []*mirror       // the outermost
	devices  map[uint64]bool // of the mirrors' file systems

	// A tmux server that starts later in tmuxDir is hidden before anyone has
	// found it: only the names in tmuxKnown are shown there.
	tmuxDir   string
	tmuxKnown []string
	// Nothing of the machine's is shown in codexDir, so Codex starts a server of
	// its own. Its sandbox refuses to start if a cover or a bind lies there.
	codexDir string
}

func newHider(p plan) (*hider, error) {
	w, err := newWatcher()
	if err != nil {
		return nil, err
	}
	h := &hider{watcher: w, paths: map[string]bool{}, targets: map[string]bool{}, mirrored: map[string]bool{}, devices: map[uint64]bool{}}
	h.resolve(p.Hidden)
	h.planMirrors(p.Account)
	for path := range p.Files {
		if err := h.makeRoomFor(path, p.Account); err != nil {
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
	w.forgetMounts()
	// A mirror that lags shows too little, but a cover that lags shows too much.
	for target := range h.targets {
		if !inRun(target) && filepath.Dir(target) != h.tmuxDir {
			return h, h.update()
		}
	}
	return h, h.coverAll()
}

// update hides more paths, and catches up with the machine's directories.
func (h *hider) update(more ...string) error {
	if len(more) > 0 && !slices.ContainsFunc(more, func(path string) bool { return filepath.IsAbs(path) && !h.paths[path] }) {
		return nil
	}
	h.watcher.armed = true
	// Covers first, since a socket is open until it has one.
	err := h.coverAll()
	for _, m := range h.mirrors {
		m.sync()
	}
	h.resolve(more)
	return errors.Join(err, h.coverAll())
}

// resolve adds paths, and notes where each of all the paths leads now.
func (h *hider) resolve(paths []string) {
	for _, path := range paths {
		if filepath.IsAbs(path) {
			h.paths[path] = true
		}
	}
	links := map[string]string{}
	for path := range h.paths {
		h.targets[follow(path, func(step string) string {
			link, seen := links[step]
			if !seen {
				h.watcher.watch(filepath.Dir(step), filepath.Base(step))
				link, _ = os.Readlink(step)
				links[step] = link
			}
			return link
		})] = true
	}
}

// follow resolves the symlinks in a path that need not exist. readlink returns
// "" for anything but a symlink.
func follow(path string, readlink func(string) string) string {
	resolved, rest := "/", strings.Split(path, "/")
	for followed := 0; len(rest) > 0 && followed <= maxSymlinks; {
		step := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		link := readlink(step)
		if link == "" {
			resolved = step
			continue
		}
		if filepath.IsAbs(link) {
			resolved = "/"
		}
		rest = append(strings.Split(link, "/"), rest...)
		followed++
	}
	return resolved
}

func (h *hider) mountMirror(dir string) error {
	// A symlink here would be somebody's attempt to steer root's mount.
	source, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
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
	if filepath.Dir(path) == h.codexDir {
		return true
	}
	if id.kind != unix.S_IFSOCK {
		return false
	}
	return h.targets[path] || filepath.Dir(path) == h.tmuxDir && !slices.Contains(h.tmuxKnown, path)
}

func (h *hider) coverAll() error {
	for target := range h.targets {
		if err := h.cover(target); err != nil {
			return fmt.Errorf("covering %q: %w", target, err)
		}
	}
	return nil
}

// cover mounts /dev/null on path if a socket shows there, unless the command
// made that socket itself in a mirror.
func (h *hider) cover(path string) error {
	fd, err := pin(unix.AT_FDCWD, path)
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
