// Package slice keeps a systemd slice guarded when it is stopped and started.
//
// systemd removes a stopped slice's cgroup, and the guard goes with it. So the
// slice is made to require a unit that seals the next cgroup before anything
// can enter. The packages ship that for the slices whose service is enabled;
// this package adds it, until the next boot, for any other.
package slice

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/packaging"
)

const (
	unitDir = "/run/systemd/system"
	// copyDir is not below /run, which many systems mount noexec.
	copyDir = "/var/lib/egressd"
	// timeout covers a reload of the manager on a large, busy machine.
	timeout = 60 * time.Second
)

// unit is a slice of the system manager, by name.
type unit string

func (u unit) seal() string       { return "egressd-seal@" + string(u) + ".service" }
func (u unit) sealFile() string   { return filepath.Join(unitDir, u.seal()) }
func (u unit) dropIn() string     { return filepath.Join(unitDir, string(u)+".d", "egressd-seal.conf") }
func (u unit) binaryCopy() string { return filepath.Join(copyDir, "seal-"+string(u)) }

// unitOf reports false without systemd, and for a group that is not one of its slices.
func unitOf(g cgroup.Group) (unit, bool) {
	name := path.Base(g.Name)
	if _, err := os.Stat(unitDir); err != nil || path.Ext(name) != ".slice" {
		return "", false
	}
	byName, err := cgroup.Resolve(name)
	return unit(name), err == nil && byName.Name == g.Name
}

// Protect makes sure that g, if it is a slice, never starts again unguarded.
func Protect(g cgroup.Group) error {
	u, ok := unitOf(g)
	if !ok {
		return nil
	}
	if err := withManager(u.protect); err != nil {
		return fmt.Errorf("making %s keep its guard across a restart: %w", u, err)
	}
	return nil
}

// Release undoes Protect. It leaves the installed units alone, and the slice running.
func Release(g cgroup.Group) error {
	u, ok := unitOf(g)
	if !ok {
		return nil
	}
	if _, err := os.Stat(u.dropIn()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := withManager(u.release); err != nil {
		return fmt.Errorf("removing the seal of %s: %w", u, err)
	}
	return nil
}

// withManager uses the private socket, which works before the bus is up.
func withManager(do func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	manager, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return do(ctx, manager)
}

func (u unit) protect(ctx context.Context, manager *systemd.Conn) error {
	if required, err := u.requiresSeal(ctx, manager); err != nil || required {
		return err
	}
	state, err := manager.GetUnitPropertyContext(ctx, u.seal(), "LoadState")
	if err != nil {
		return err
	}
	if state.Value.Value() != "loaded" {
		if err := u.writeSeal(); err != nil {
			return err
		}
	}
	if err := write(u.dropIn(), fmt.Appendf(nil, "[Unit]\nRequires=%[1]s\nAfter=%[1]s\n", u.seal()), 0o644); err != nil {
		return err
	}
	return manager.ReloadContext(ctx)
}

// writeSeal is for an egressd that is not installed. systemd gets a copy of it
// to run as root, since the original may lie where the agent can replace it.
// SELinux does not let systemd itself execute a file in /var/lib, so env does.
func (u unit) writeSeal() error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := write(u.binaryCopy(), self, 0o700); err != nil {
		return err
	}
	text := strings.ReplaceAll(packaging.SealUnit, "ExecStart=", "ExecStart=/usr/bin/env ")
	text = strings.ReplaceAll(text, packaging.Binary, strings.ReplaceAll(u.binaryCopy(), `\`, `\\`))
	return write(u.sealFile(), []byte(text), 0o644)
}

func write(file string, content []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, content, mode, renameio.WithStaticPermissions(mode))
}

func (u unit) release(ctx context.Context, manager *systemd.Conn) error {
	_, copyErr := os.Stat(u.binaryCopy())
	for _, file := range []string{u.dropIn(), u.sealFile(), u.binaryCopy()} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Each stays if it holds anything else.
	_ = os.Remove(filepath.Dir(u.dropIn()))
	if copyErr == nil { // with no copy, the folder is an installed service's
		_ = os.Remove(copyDir)
	}
	if err := manager.ReloadContext(ctx); err != nil {
		return err
	}
	// Stopping a seal that is still required would stop the slice, and kill what runs there.
	if required, err := u.requiresSeal(ctx, manager); err != nil || required {
		return err
	}
	_, _ = manager.StopUnitContext(ctx, u.seal(), "replace", nil) // fails if it never ran
	return nil
}

func (u unit) requiresSeal(ctx context.Context, manager *systemd.Conn) (bool, error) {
	requires, err := manager.GetUnitPropertyContext(ctx, string(u), "Requires")
	if err != nil {
		return false, err
	}
	names, _ := requires.Value.Value().([]string)
	return slices.Contains(names, u.seal()), nil
}
