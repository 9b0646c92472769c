package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	runDir = "/run"
	// maxMirrored is the most entries that a directory outside /run may have
	// and still be mirrored. Each costs a mount.
	maxMirrored = 256
)

// planMirrors chooses the directories to mirror: for each socket, all from the
// outermost that suits down to its own. Below /run that is /run itself, since
// services remove their directories when they stop.
func (h *hider) planMirrors(who account) {
	if dir, ok := makeTmuxDir(who); ok {
		h.tmuxDir, h.mirrored[dir] = dir, true
		h.tmuxKnown, _ = filepath.Glob(dir + "/*")
	}
	for target := range h.targets {
		top := runDir
		if !inRun(target) {
			if top = existingParent(target); !suitsMirror(top, who) {
				continue
			}
		}
		for dir := filepath.Dir(target); len(dir) >= len(top); dir = filepath.Dir(dir) {
			h.mirrored[dir] = true
		}
	}
}

func inRun(path string) bool { return strings.HasPrefix(path, runDir+"/") }

func existingParent(path string) string {
	for {
		path = filepath.Dir(path)
		if id, _ := identify(unix.AT_FDCWD, path); id.kind == unix.S_IFDIR || path == "/" {
			return path
		}
	}
}

// suitsMirror reports whether dir is small, and closed to the user's writes. An
// ACL that lets them write shows in the group's bits.
func suitsMirror(dir string, who account) bool {
	var st unix.Stat_t
	if dir == "/" || unix.Stat(dir, &st) != nil || who.UID == 0 || st.Uid == who.UID || st.Mode&0o022 != 0 {
		return false
	}
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	names, _ := file.Readdirnames(maxMirrored + 1)
	return len(names) <= maxMirrored
}

// makeTmuxDir returns the directory for the user's tmux sockets, made as tmux
// would make it.
func makeTmuxDir(who account) (string, bool) {
	tmp, err := filepath.EvalSymlinks("/tmp")
	if err != nil {
		return "", false
	}
	dir := fmt.Sprintf("%s/tmux-%d", tmp, who.UID)
	if os.Mkdir(dir, 0o700) == nil {
		_ = os.Lchown(dir, int(who.UID), int(who.GID))
	}
	id, _ := identify(unix.AT_FDCWD, dir)
	return dir, id.kind == unix.S_IFDIR
}
