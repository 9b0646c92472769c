//go:build linux

package guard

import (
	"errors"
	"fmt"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
)

// savedFiles is Guard.Files for a guard that has no daemon. It is nil if no file has a part in what
// the kernel enforces, as with a seal.
func savedFiles(entry registry.Entry) (*control.PolicyFile, error) {
	saved, err := readSaved(entry)
	if err == nil && saved.Sources != nil {
		files := saved.Sources.Files
		if len(files) == 0 {
			files = []string{config.DefaultPath}
		}
		return &control.PolicyFile{Path: files[len(files)-1], Earlier: files[:len(files)-1]}, nil
	}
	status, err := registry.Inspect(entry.Name)
	if saved.Supplied || entry.IsRun() || errors.Is(err, loader.ErrNotPinned) || err == nil && (status.Sealed || status.CgroupGone) {
		return nil, nil
	}
	return nil, fmt.Errorf("%s has no daemon, and no record of which files it uses: start it with `%s`", entry.Name, entry.Restart())
}

// reloadWithoutDaemon is Guard.Reload for a guard whose daemon is not running, since its address
// rules and grants are still in force. undo, for after the file has been put back, reverses it. The
// error is registry.ErrHasDaemon if a daemon has started meanwhile.
func reloadWithoutDaemon(entry registry.Entry, request control.Request) (reply control.Reply, undo func() error, err error) {
	var before savedState
	err = entry.WithoutDaemon(func() (err error) {
		if before, err = readSaved(entry); err == nil {
			reply, err = reloadSaved(entry, before, request)
		}
		return err
	})
	return reply, func() error {
		return entry.WithoutDaemon(func() error {
			_, err := reloadSaved(entry, before, control.Request{By: request.By})
			return err
		})
	}, err
}

// reloadSaved opens the guard as a daemon would, but listens nowhere and attaches nothing.
func reloadSaved(entry registry.Entry, saved savedState, request control.Request) (reply control.Reply, _ error) {
	group, err := cgroup.Resolve(entry.Name)
	if err != nil || saved.Sources == nil {
		return reply, err
	}
	hub := event.NewHub()
	defer hub.Close()
	g, err := New(Options{Group: group, Sources: *saved.Sources, Hub: hub}, noProcess{})
	if err != nil {
		return reply, err
	}
	defer g.Close()
	if g.kernel, err = loader.Open(entry.Name); err != nil {
		return reply, err
	}
	g.later(g.kernel.Close)
	settings, err := g.kernel.Settings()
	if err == nil {
		err = g.open(nil)
	}
	if err != nil {
		return reply, err
	}
	g.identity = settings.Daemon
	var forgotten []string
	// What the kernel holds cannot be read back as rules, so there is no list of what changed.
	reply, err = g.change(func(next *state) (err error) {
		d := &next.desired
		d.sources, d.temporary = *saved.Sources, saved.rules()
		if d.loaded, err = config.Load(d.sources); err != nil || request.Edits == nil {
			return err
		}
		p, err := d.build()
		if err == nil {
			forgotten, err = d.take(*request.Edits, p)
		}
		if err == nil && !saved.hasSources(d.sources) {
			d.loaded, err = config.Load(d.sources)
		}
		return err
	})
	if err != nil {
		return reply, err
	}
	reply.Forgotten, reply.Warnings = forgotten, g.Warnings()
	reply.Lines = []string{"in force, though its daemon is not running"}
	g.recordChange(event.Edit, []string{"the policy was read again, with no daemon running"}, request.By)
	return reply, g.saveFirst(g.desired())
}

// noProcess stands for the daemon in a command that changes a guard by itself.
type noProcess struct{}

func (noProcess) Building() func() { return func() {} }
func (noProcess) Changed()         {}
