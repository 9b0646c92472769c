package history

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/asuser"
)

// Root holds the folder of each guard.
const Root = "/var/log/egressd"

const (
	// runsFolder has a folder for each user, which has one for each of that user's runs.
	runsFolder = "@runs"
	// sharedRunFolder is where the first release kept the events of all runs.
	sharedRunFolder = "run"
	// maxFolderName leaves room for a hash within the 255 bytes of a file name.
	maxFolderName = 200
)

// Guard says whose a history is.
type Guard struct {
	// Cgroup is named as in cgroup.Group.Name. For the first release's runs it is cgroup.RunPrefix.
	Cgroup string `json:"cgroup"`
	// Name is what people know the guard by, if it has a name: a run's, or a pod's.
	Name string `json:"guard,omitempty"`
	// UID is the user who started a run, and who alone besides root may read its history.
	UID int `json:"uid"`
	// Project is the egressd.toml that a run was subject to, if any.
	Project string `json:"project,omitempty"`
	// Started is when the latest daemon began to record. It is zero in the first release's folders.
	Started time.Time `json:"started,omitzero"`
	// Flags are the policy flags that the guard started with, on which a suggestion builds.
	Flags []string `json:"flags,omitempty"`
}

// IsRun reports whether the guard was made by `egressd run`.
func (g Guard) IsRun() bool { return strings.HasPrefix(filepath.Base(g.Cgroup), cgroup.RunPrefix) }

// Folder is the history of one guard.
type Folder struct {
	Guard
	Dir string
}

// In returns the guard's folder under root, whether or not it exists.
func (g Guard) In(root string) Folder {
	if g.IsRun() {
		return Folder{g, filepath.Join(root, runsFolder, strconv.Itoa(g.UID), filepath.Base(g.Cgroup))}
	}
	name := url.QueryEscape(g.Cgroup)
	if name == sharedRunFolder || strings.Trim(name, ".") == "" {
		name = "@" + name // no escaped name holds "@"
	}
	if len(name) > maxFolderName {
		name = fmt.Sprintf("%.*s@%.16x", maxFolderName, name, sha256.Sum256([]byte(g.Cgroup)))
	}
	return Folder{g, filepath.Join(root, name)}
}

// List returns the folders under root that the user may read: every one for root, and for
// others all but other users' runs.
func List(root string, uid int) ([]Folder, error) {
	var all []Folder
	for _, dir := range parentsFor(root, uid) {
		folders, err := foldersIn(dir)
		if err != nil {
			return nil, adviseAccess(err)
		}
		all = append(all, folders...)
	}
	return all, nil
}

// Grown returns a time that changes whenever List would have a new folder.
func Grown(root string, uid int) (latest time.Time) {
	for _, dir := range parentsFor(root, uid) {
		if info, err := os.Stat(dir); err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}

func parentsFor(root string, uid int) []string {
	if uid != 0 {
		return []string{root, filepath.Join(root, runsFolder, strconv.Itoa(uid))}
	}
	users, _ := filepath.Glob(filepath.Join(root, runsFolder, "*")) // the pattern is sound
	return append([]string{root}, users...)
}

func foldersIn(dir string) (folders []Folder, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != runsFolder {
			folders = append(folders, openFolder(filepath.Join(dir, entry.Name())))
		}
	}
	return folders, err
}

// openFolder goes by the folder's name where it has no guardFile that can be read.
func openFolder(dir string) Folder {
	f := Folder{Dir: dir}
	if text, err := os.ReadFile(filepath.Join(dir, guardFile)); err == nil && json.Unmarshal(text, &f.Guard) == nil {
		return f
	}
	if name := filepath.Base(dir); name == sharedRunFolder {
		f.Cgroup = cgroup.RunPrefix
	} else {
		f.Cgroup, _ = url.QueryUnescape(strings.TrimPrefix(name, "@"))
	}
	return f
}

// make creates what is missing of the folder.
func (f Folder) make() error {
	if _, err := os.Stat(filepath.Join(f.Dir, guardFile)); err == nil {
		return nil
	}
	if err := f.makeParent(); err != nil {
		return err
	}
	if err := os.Mkdir(f.Dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	f.share(f.Dir, 0o755)
	// A large file of the first release is set aside, where no folding will cut it.
	events := filepath.Join(f.Dir, fileNames[0])
	if aside := filepath.Join(f.Dir, rotatedFiles[len(rotatedFiles)-1]); sizeOf(events) > quotas[0]/4 && sizeOf(aside) == 0 {
		_ = os.Rename(events, aside)
	}
	return f.describe()
}

func (f Folder) describe() error {
	return f.replace(guardFile, func(w io.Writer) error { return json.NewEncoder(w).Encode(f.Guard) })
}

func (f Folder) makeParent() error {
	parent := filepath.Dir(f.Dir)
	if !f.IsRun() {
		return os.MkdirAll(parent, 0o750)
	}
	runs := filepath.Dir(parent)
	if err := errors.Join(os.MkdirAll(runs, 0o750), os.Chmod(runs, 0o755), os.MkdirAll(parent, 0o700)); err != nil {
		return err
	}
	// The user is not made its owner, or the agent, which runs as that user, could change it. Where
	// the file system has no access lists, the folder stays root's alone.
	_ = asuser.LetRead(parent, f.UID)
	return nil
}

// share opens a new file or folder to its readers, whatever the umask. A run's are guarded by the
// user's folder above them, and others take the group of their parent. If that fails the file
// stays private, which is no reason to stop recording.
func (f Folder) share(path string, mode fs.FileMode) {
	var parent unix.Stat_t
	if f.IsRun() {
		_ = os.Chmod(path, mode)
	} else if unix.Stat(filepath.Dir(path), &parent) == nil && os.Lchown(path, -1, int(parent.Gid)) == nil {
		_ = os.Chmod(path, mode&^0o007)
	}
}

// replace swaps in a whole file, so that a reader or a crash finds the old one or the new.
func (f Folder) replace(name string, write func(io.Writer) error) error {
	file, err := renameio.NewPendingFile(filepath.Join(f.Dir, name), renameio.WithTempDir(f.Dir))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	f.share(file.Name(), 0o644)
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// lock opens one of the folder's locks. Only root can, so no reader can hold one.
func (f Folder) lock(name string, how int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(f.Dir, name), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func sizeOf(path string) int {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return int(info.Size())
}
