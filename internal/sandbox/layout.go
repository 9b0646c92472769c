package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/host/asuser"
)

const (
	runDir = "/run"
	// maxMirrored is the most entries that a directory outside /run may have
	// and still be mirrored. Each costs a mount.
	maxMirrored = 256
)

// planAgentMirrors replaces the directories that agents misread in a sandbox.
func (h *hider) planAgentMirrors(who account) {
	if dir, ok := makeSocketDir("codex-daemon", who); ok {
		h.private[dir], h.mirrored[dir] = true, true
	}
	// Codex links to its server's socket from here, and the server deletes the link when it ends.
	if dir, ok := dirInHome(who, ".codex/app-server-control"); ok {
		h.private[dir], h.mirrored[dir] = true, true
	}
	// Editors announce themselves to Claude Code here. It deletes each file whose process it
	// cannot see, which in a PID namespace is every one, and so cuts the editors off from all
	// sessions. What a mirror shows cannot be deleted.
	if dir, ok := dirInHome(who, ".claude/ide"); ok {
		h.mirrored[dir] = true
	}
}

// planSocketMirrors chooses the directories in which no later socket ever shows.
// For a service that is all from /run down, since services remove their
// directories when they stop.
func (h *hider) planSocketMirrors(sockets hiding, who account) {
	if dir, ok := makeSocketDir("tmux", who); ok {
		h.mirrored[dir] = true
	}
	for _, path := range sockets.Services {
		for dir := filepath.Dir(path); inRun(dir + "/"); dir = filepath.Dir(dir) {
			h.mirrored[dir] = true
		}
	}
	for _, path := range sockets.Found {
		for dir := filepath.Dir(path); !h.mirrored[dir] && suitsMirror(dir, who); dir = filepath.Dir(dir) {
			if h.mirrored[dir] = true; !inRun(dir) {
				break
			}
		}
	}
}

func inRun(path string) bool { return strings.HasPrefix(path, runDir+"/") }

// suitsMirror reports whether dir is small, and closed to the user's writes. An
// ACL that lets them write shows in the group's bits.
func suitsMirror(dir string, who account) bool {
	return who.UID != 0 && !strings.HasPrefix(dir+"/", "/dev/") && isClosedTo(who, dir) && isSmallDir(dir)
}

// isClosedTo reports whether dir can be mirrored with no loss of the user's work.
func isClosedTo(who account, dir string) bool {
	var st unix.Stat_t
	return dir != "/" && unix.Stat(dir, &st) == nil && (st.Uid == 0 || st.Uid != who.UID) && st.Mode&0o022 == 0
}

func isSmallDir(dir string) bool {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	names, _ := file.Readdirnames(maxMirrored + 1)
	return len(names) <= maxMirrored
}

// makeSocketDir returns the directory /tmp/PROGRAM-UID, made as tmux and Codex
// would make it for their sockets.
func makeSocketDir(program string, who account) (string, bool) {
	tmp, err := filepath.EvalSymlinks("/tmp")
	if err != nil {
		return "", false
	}
	dir := fmt.Sprintf("%s/%s-%d", tmp, program, who.UID)
	if os.Mkdir(dir, 0o700) == nil {
		_ = os.Lchown(dir, int(who.UID), int(who.GID))
	}
	id, _ := identify(unix.AT_FDCWD, dir)
	return dir, id.kind == unix.S_IFDIR
}

// dirInHome finds a small directory of the user's, which a symlink may have moved but not renamed.
// With root's rights, a link that passes through a closed folder would tell what lies there.
func dirInHome(who account, name string) (dir string, found bool) {
	_ = asuser.Do(who.rights(), func() (err error) {
		dir, err = filepath.EvalSymlinks(filepath.Join(who.Home, name))
		var st unix.Stat_t
		found = err == nil && filepath.Base(dir) == filepath.Base(name) && unix.Stat(dir, &st) == nil && st.Uid == who.UID && isSmallDir(dir)
		return nil
	})
	return dir, found
}
