package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"
)

const (
	// RunPrefix starts the last element of a group that NewRun made.
	RunPrefix = "egressd-run-"
	jobPrefix = "egressd-job-"

	// systemdTimeout bounds one call to a manager that may be hung.
	systemdTimeout = 10 * time.Second
	// killTimeout is for a killed process that is stuck in the kernel, as on a dead NFS mount.
	killTimeout = 10 * time.Second
)

// Ensure is Resolve, but creates the group if it is missing.
func Ensure(spec string) (Group, error) {
	g, err := Resolve(spec)
	if err != nil || g.ID != 0 {
		return g, err
	}
	if madeBySystemd(g.Name) {
		return Group{}, fmt.Errorf("%q is not running: start it first, or name its slice", spec)
	}
	if g, err = create(g.Name); err != nil {
		return Group{}, err
	}
	if err := startSlice(g); err != nil {
		return Group{}, fmt.Errorf("asking systemd to start %q: %w", spec, err)
	}
	return g, nil
}

func create(name string) (Group, error) {
	t, err := mounted()
	if err != nil {
		return Group{}, err
	}
	if err := os.MkdirAll(filepath.Join(t.dir, name), 0o755); err != nil {
		return Group{}, creationError(t, err)
	}
	return t.group(name)
}

// startSlice has systemd adopt a slice's directory. It only queues the job: the
// caller may be a unit that the slice is waiting for.
func startSlice(g Group) error {
	unit := path.Base(g.Name)
	if name, _ := expandSlice(unit); name != g.Name {
		return nil
	}
	if _, err := os.Stat("/run/systemd/private"); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	// The private socket, because early in boot the bus accepts and does not answer.
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.StartUnitContext(ctx, unit, "replace", nil)
	return err
}

// NewRun makes an empty group for one guarded command. It lies below the
// caller's own, so the limits and the lifetime of the caller's session, service
// or container still apply.
func NewRun() (Group, error) {
	parent, err := Of(os.Getpid())
	if err == nil && outside(parent.Name) {
		parent, err = Resolve("")
	}
	if err != nil {
		return Group{}, err
	}
	return parent.newChild(RunPrefix)
}

// NewJob makes an empty group below g, for one of the commands that share g.
func (g Group) NewJob() (Group, error) {
	return g.newChild(jobPrefix)
}

// newChild never makes g itself: a group that is made again has lost its guard.
func (g Group) newChild(prefix string) (Group, error) {
	t, err := mounted()
	if err != nil {
		return Group{}, err
	}
	g.removeOrphans(prefix)
	element := fmt.Sprintf("%s%d-%s", prefix, os.Getpid(), strings.ToLower(rand.Text()[:6]))
	if err := os.Mkdir(filepath.Join(g.Path, element), 0o755); err != nil {
		return Group{}, creationError(t, err)
	}
	child, err := t.group(path.Join(g.Name, element))
	if err != nil {
		return Group{}, err
	}
	if now, err := t.group(g.Name); err != nil || now.ID != g.ID {
		return Group{}, errors.Join(fmt.Errorf("cgroup %q was just replaced: try again", g.Name), child.Destroy())
	}
	return child, nil
}

func creationError(t tree, err error) error {
	return fmt.Errorf("creating a cgroup needs root, and %s mounted for writing: %w", t.dir, err)
}

// removeOrphans removes the empty children whose maker was killed before it could.
func (g Group) removeOrphans(prefix string) {
	entries, _ := os.ReadDir(g.Path)
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), prefix)
		maker, _, _ := strings.Cut(rest, "-")
		if pid, _ := strconv.Atoi(maker); ours && pid > 0 && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			_ = unix.Rmdir(filepath.Join(g.Path, entry.Name()))
		}
	}
}

// Destroy kills every process in g and below it, waits for them to end, and
// removes the groups. A group that is already gone is no error.
func (g Group) Destroy() error {
	if g.Name == "" || outside(g.Name) {
		return fmt.Errorf("refusing to destroy cgroup %q", "/"+g.Name)
	}
	// Most groups are empty by now.
	if err := unix.Rmdir(g.Path); err == nil || gone(err) {
		return nil
	}
	err := g.Kill()
	if err == nil {
		err = g.removeOnceEmpty()
	}
	if err != nil && !gone(err) {
		return fmt.Errorf("removing cgroup %q: %w", g.Name, err)
	}
	return nil
}

// Kill kills every process in g and below it, and leaves the groups to their owner.
func (g Group) Kill() error {
	if err := os.WriteFile(filepath.Join(g.Path, "cgroup.kill"), []byte("1"), 0); !gone(err) {
		return err
	}
	return nil
}

// removeOnceEmpty polls, because the kernel delays its own notices by up to 10 ms.
func (g Group) removeOnceEmpty() error {
	for deadline := time.Now().Add(killTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		events, err := os.ReadFile(filepath.Join(g.Path, "cgroup.events"))
		// A group's files cannot be removed, but go with their folder.
		if err != nil || strings.Contains(string(events), "populated 0") && os.RemoveAll(g.Path) == nil {
			return err
		}
	}
	return fmt.Errorf("it is still in use %v after SIGKILL", killTimeout)
}
