package sandbox

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/asuser"
)

// mirror stands in for a directory that holds, or leads to, a hidden socket. It
// is a tmpfs directory with each other entry bound into it. Nothing shows in it
// until the init has looked at it, so no timing gets the command to the socket.
type mirror struct {
	hider        *hider
	path         string
	source, view int // pinned directories
	entries      map[string]entry
}

// entry is a name that the mirror shows.
type entry struct {
	identity
	link  string  // if it is a symlink
	inner *mirror // if it leads to a hidden socket
}

// newMirror takes over both descriptors.
func (h *hider) newMirror(path string, source, view int) (*mirror, error) {
	m := &mirror{hider: h, path: path, source: source, view: view, entries: map[string]entry{}}
	var st unix.Stat_t
	err := unix.Fstat(source, &st)
	if err == nil {
		err = errors.Join(
			unix.Chmod(pathOf(view), st.Mode&^unix.S_IFMT),
			unix.Chown(pathOf(view), int(st.Uid), int(st.Gid)),
		)
	}
	return m, err
}

// sync makes the mirror show what the real directory holds now. An entry that
// cannot be shown stays missing until the next time, which opens nothing.
func (m *mirror) sync() {
	m.hider.watcher.watch(pathOf(m.source))
	wanted := m.list()
	for name, shown := range m.entries {
		if now := wanted[name]; now.identity != shown.identity || now.link != shown.link {
			m.remove(name)
		}
	}
	for name, e := range wanted {
		if _, shown := m.entries[name]; !shown {
			m.add(name, e)
		}
		if inner := m.entries[name].inner; inner != nil {
			inner.sync()
		}
	}
}

// isListable reports whether the caller may learn the names in the directory.
func (m *mirror) isListable() bool {
	return m.hider.rights.Uid == 0 || asuser.Do(m.hider.rights, func() error {
		return errors.Join(
			unix.Faccessat(m.view, ".", unix.R_OK, unix.AT_EACCESS),
			unix.Faccessat(unix.AT_FDCWD, m.path, unix.R_OK, unix.AT_EACCESS), // for the folders above
		)
	}) == nil
}

// list returns the real directory's entries, less the hidden ones. Each becomes a mount, whose name
// the command can read, so a directory that is closed to the caller shows only its open sockets.
func (m *mirror) list() map[string]entry {
	names, _ := os.ReadDir(pathOf(m.source))
	wanted := make(map[string]entry, len(names))
	isListable := m.isListable()
	for _, name := range names {
		path := filepath.Join(m.path, name.Name())
		id, err := identify(m.source, name.Name())
		if err != nil || m.hider.hides(path, id) || !isListable && !m.hider.leadsToOpen(path) {
			continue
		}
		e := entry{identity: id}
		if id.kind == unix.S_IFLNK {
			e.link, _ = os.Readlink(pathOf(m.source) + "/" + name.Name())
		}
		wanted[name.Name()] = e
	}
	return wanted
}

// add shows an entry, unless the command has made its own of that name.
func (m *mirror) add(name string, e entry) {
	var err error
	switch e.kind {
	case unix.S_IFLNK:
		err = unix.Symlinkat(e.link, m.view, name)
	case unix.S_IFDIR:
		err = unix.Mkdirat(m.view, name, 0)
	default:
		// Of the same kind, since that is what a directory listing reports.
		err = unix.Mknodat(m.view, name, e.kind, 0)
	}
	if err != nil {
		return
	}
	if e.kind != unix.S_IFLNK {
		e.inner, err = m.fill(name, e.identity)
	}
	m.entries[name] = e
	if err != nil {
		m.remove(name)
	}
}

// fill puts the real file on its placeholder, or a mirror if it leads to a socket.
func (m *mirror) fill(name string, listed identity) (*mirror, error) {
	source, err := pin(m.source, name)
	if err != nil {
		return nil, err
	}
	placeholder, err := pin(m.view, name)
	if err != nil {
		return nil, errors.Join(err, unix.Close(source))
	}
	path := filepath.Join(m.path, name)
	found, _ := identify(source, "")
	spot, _ := identify(placeholder, "")
	switch {
	case found != listed || spot.kind != listed.kind:
		err = unix.ESTALE
	case listed.kind == unix.S_IFDIR && m.hider.mirrored[path]:
		return m.hider.newMirror(path, source, placeholder)
	default:
		err = bind(source, "", placeholder)
	}
	return nil, errors.Join(err, unix.Close(source), unix.Close(placeholder))
}

func (m *mirror) remove(name string) {
	if inner := m.entries[name].inner; inner != nil {
		for name := range inner.entries {
			inner.remove(name)
		}
		_ = errors.Join(unix.Close(inner.source), unix.Close(inner.view))
	}
	delete(m.entries, name)
	path := pathOf(m.view) + "/" + name
	for unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil {
		continue // a cover may lie on the bind
	}
	_ = os.Remove(path)
}
