//go:build linux

// Package registry knows which guards this machine has and where each keeps its files, and does
// what needs no daemon: it seals, inspects and detaches them. Listing them needs no root.
package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/loader"
)

const (
	root        = "/run/egressd"
	nameFile    = "cgroup"
	restartFile = "restart"
	// ReadersGroup may follow events and read the status without root.
	ReadersGroup = control.ReadersGroup
)

// Entry is the folder of one guard, by its cgroup's name.
type Entry struct{ Name string }

func (e Entry) String() string { return e.Name }

// The folder's name is a hash, because a socket's path must be short.
func (e Entry) path(file string) string {
	return filepath.Join(root, fmt.Sprintf("%.8x", sha256.Sum256([]byte(e.Name))), file)
}

// Socket is the path of the daemon's control socket.
func (e Entry) Socket() string { return e.path("control.sock") }

// HandoverSocket is where a new daemon asks for the listeners of the one before.
func (e Entry) HandoverSocket() string { return e.path("handover.sock") }

// StateFile holds what must outlive the daemon but not the boot.
func (e Entry) StateFile() string { return e.path("state.json") }

// IsRun reports whether the guard belongs to one `egressd run`.
func (e Entry) IsRun() bool { return strings.HasPrefix(path.Base(e.Name), cgroup.RunPrefix) }

// Add lists the guard.
func (e Entry) Add() error {
	if err := makePublicFolder(e.path("")); err != nil {
		return err
	}
	if _, err := os.Stat(e.path(nameFile)); err == nil {
		return nil
	}
	return e.publish(nameFile, e.Name)
}

func (e Entry) publish(file, text string) error {
	return renameio.WriteFile(e.path(file), []byte(text), 0o644, renameio.WithTempDir(e.path("")), renameio.IgnoreUmask())
}

// SetRestart records the command that starts the guard's daemon with the policy that it has.
func (e Entry) SetRestart(command string) error {
	if command == e.Restart() {
		return nil
	}
	return e.publish(restartFile, command)
}

// Restart returns that command. Any other could put the guard under another policy.
func (e Entry) Restart() string {
	if command, err := os.ReadFile(e.path(restartFile)); err == nil {
		return string(command)
	}
	if unit := path.Base(e.Name); path.Ext(unit) == ".slice" && !strings.Contains(e.Name, ".service/") && isServiceInstalled() {
		return printable.Command("sudo", "systemctl", "enable", "--now", "egressd@"+unit+".service")
	}
	return printable.Command("sudo", "egressd", "attach", "--cgroup", e.Name)
}

func isServiceInstalled() bool {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	const unit = "/lib/systemd/system/egressd@.service"
	return exists("/run/systemd/system") && (exists("/usr"+unit) || exists("/usr/local"+unit))
}

// Remove undoes Add.
func (e Entry) Remove() error { return os.RemoveAll(e.path("")) }

func makePublicFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("make the guard's folder: %w", err)
	}
	return os.Chmod(dir, 0o755) // whatever the umask
}

// List returns every guard, sorted. Those of commands that have ended are left out.
func List() []Entry { return slices.DeleteFunc(All(), Entry.isEndedRun) }

// isEndedRun reports whether the guard is that of a `run` which has no process and no daemon left.
// Only root can test a lock, so it goes by the control socket.
func (e Entry) isEndedRun() bool {
	if !e.IsRun() {
		return false
	}
	group, err := cgroup.Resolve(e.Name)
	if err != nil || group.ID == 0 {
		return err == nil
	}
	if events, err := os.ReadFile(filepath.Join(group.Path, "cgroup.events")); err == nil && !strings.Contains(string(events), "populated 0") {
		return false
	}
	conn, err := net.Dial("unix", e.Socket())
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

// All is List with the leftovers of commands that have ended.
func All() []Entry {
	names, _ := loader.Pinned() // only root can read the pins
	files, _ := filepath.Glob(filepath.Join(root, "*", nameFile))
	for _, file := range files {
		if name, err := os.ReadFile(file); err == nil {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	var entries []Entry
	for _, name := range slices.Compact(names) {
		entries = append(entries, Entry{name})
	}
	return entries
}

// Over returns the guard that a process is under, if there is one.
func Over(pid int) (guard Entry, found bool, err error) {
	group, err := cgroup.Of(pid)
	if err != nil {
		return Entry{}, false, err
	}
	for _, e := range All() {
		if (cgroup.Group{Name: e.Name}).Contains(group) {
			return e, true, nil
		}
	}
	return Entry{}, false, nil
}

// MayChange returns why a process may not change guards or policies, or nil.
func MayChange(pid, uid int) error {
	if uid != 0 {
		return errors.New("this needs root: run it with sudo")
	}
	guard, found, err := Over(pid)
	if found {
		return InsideError(guard)
	}
	return err
}

// InsideError is the refusal for a process that is under that guard.
func InsideError(guard Entry) error {
	return fmt.Errorf("a process under the guard on %s cannot do this: run it from outside", guard.DisplayName())
}

// ShareWithReaders gives a file to ReadersGroup, if this machine has it, and sets its mode.
func ShareWithReaders(path string, mode fs.FileMode) error {
	if group, err := user.LookupGroup(ReadersGroup); err == nil {
		id, _ := strconv.Atoi(group.Gid)
		if err := os.Chown(path, -1, id); err != nil {
			return err
		}
	}
	return os.Chmod(path, mode)
}
