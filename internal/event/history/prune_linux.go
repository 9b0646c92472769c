package history

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
)

const (
	// liveLock is held, shared, for as long as a guard records.
	liveLock = "live"
	// pruneStamp, beside the folders, was last changed when they were pruned.
	pruneStamp    = "@pruned"
	pruneInterval = time.Hour
	// folderOverhead is charged for each folder, and so bounds their number.
	folderOverhead = 16 << 10
)

// bounds apply to the ended guards in one parent folder: one user's runs, or all other guards.
type bounds struct {
	total int
	// file is what the largest guards' files are folded to before any guard's history is deleted.
	file int
}

var endedBounds = bounds{total: 256 << 20, file: 256 << 10}

// pruneIfDue prunes the folder's neighbours, unless that was done lately.
func (f Folder) pruneIfDue() {
	stamp := filepath.Join(filepath.Dir(f.Dir), pruneStamp)
	if info, err := os.Stat(stamp); err != nil || time.Since(info.ModTime()).Abs() > pruneInterval {
		_ = os.WriteFile(stamp, nil, 0o600) // without it, the next guard prunes too
		endedBounds.prune(filepath.Dir(f.Dir))
	}
}

// ended is the folder of a guard that no longer records.
type ended struct {
	Folder
	size    int
	changed time.Time
}

// prune brings the ended guards in dir within the bounds. The largest are folded first, so floods
// give way before anyone's history goes. What fails is left for the next time.
func (b bounds) prune(dir string) {
	folders, _ := foldersIn(dir)
	var all []*ended
	total := 0
	for _, f := range folders {
		// Folders of the first release have no guardFile, and are left alone.
		if e := (&ended{Folder: f}); sizeOf(filepath.Join(f.Dir, guardFile)) > 0 && f.ifEnded(e.measure) {
			all, total = append(all, e), total+e.size
		}
	}
	slices.SortFunc(all, func(a, b *ended) int { return cmp.Compare(b.size, a.size) })
	for _, e := range all {
		if total > b.total && e.size > b.file {
			total -= e.size
			e.ifEnded(func() { e.shrinkTo(b.file) })
			total += e.size
		}
	}
	slices.SortFunc(all, func(a, b *ended) int { return a.changed.Compare(b.changed) })
	for _, e := range all {
		if total > b.total && e.ifEnded(func() { _ = os.RemoveAll(e.Dir) }) {
			total -= e.size
		}
	}
}

// ifEnded calls do, and keeps any recorder from starting meanwhile, unless one has the folder.
func (f Folder) ifEnded(do func()) bool {
	lock, err := f.lock(liveLock, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return false
	}
	defer lock.Close()
	do()
	return true
}

func (e *ended) measure() {
	e.size = folderOverhead
	for _, name := range append([]string{guardFile}, fileNames[:]...) {
		if info, err := os.Stat(filepath.Join(e.Dir, name)); err == nil {
			if e.size += int(info.Size()); info.ModTime().After(e.changed) {
				e.changed = info.ModTime()
			}
		}
	}
}

// shrinkTo leaves the files' times as they were, since those say which guard ended first.
func (e *ended) shrinkTo(size int) {
	for _, kind := range []event.Kind{event.KindDecision, event.KindTraffic} {
		if s := (store{folder: e.Folder, kind: kind}); sizeOf(s.path()) > size && s.shrink(size) == nil {
			_ = os.Chtimes(s.path(), time.Time{}, e.changed)
		}
	}
	e.measure()
}
