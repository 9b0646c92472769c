//go:build linux

package guard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/policy"
)

// savedState is the part of the desired state that is in no policy file and not in the kernel. The
// state file carries it to the next daemon, and to edits that are made while there is none.
type savedState struct {
	Sources   *config.Sources `json:"sources,omitempty"`
	Temporary []savedRule     `json:"temporary,omitempty"`
	// Supplied says that no file has a part in the policy.
	Supplied bool `json:"supplied,omitempty"`
}

type savedRule struct {
	Rule  string        `json:"rule"`
	Until time.Duration `json:"until_since_boot_ns"`
}

func (g *Guard) toSaved(d desiredState) savedState {
	saved := savedState{Supplied: g.options.Supplied}
	if !saved.Supplied {
		saved.Sources = &d.sources
	}
	for _, rule := range d.temporary {
		saved.Temporary = append(saved.Temporary, savedRule{rule.String(), rule.Until})
	}
	return saved
}

func (s savedState) rules() (rules []policy.Rule) {
	for _, saved := range s.Temporary {
		if rule, err := policy.ParseRule(saved.Rule); err == nil && rule.Validate(policy.AllowList) == nil {
			rule.Source, rule.Until = temporarySource, saved.Until
			rules = append(rules, rule)
		}
	}
	return rules
}

func (s savedState) hasSources(sources config.Sources) bool {
	return slices.Equal(s.Sources.Flags(), sources.Flags())
}

func (s savedState) encode() []byte {
	data, _ := json.Marshal(s) // it holds only strings and numbers
	return data
}

func readSaved(entry registry.Entry) (saved savedState, _ error) {
	data, err := os.ReadFile(entry.StateFile())
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return saved, nil
	}
	if bytes.HasPrefix(data, []byte("[")) { // beside maps_v1, the file is the list of rules alone
		return saved, json.Unmarshal(data, &saved.Temporary)
	}
	return saved, errors.Join(err, json.Unmarshal(data, &saved))
}

// pendingSave is a write of the state file that has its room on the disk. The file is written in
// place and never shrinks, so a change that takes something out needs no room that an agent could fill.
type pendingSave struct {
	file *os.File
	data []byte
}

// prepareSave returns nil if there is nothing to write. A run's guard ends with its daemon.
func (g *Guard) prepareSave(next savedState, old *savedState) (*pendingSave, error) {
	data := next.encode()
	if g.entry.IsRun() || old != nil && bytes.Equal(data, old.encode()) {
		return nil, nil
	}
	file, err := os.OpenFile(g.entry.StateFile(), os.O_WRONLY|os.O_CREATE, 0o600)
	var info fs.FileInfo
	if err == nil {
		info, err = file.Stat()
	}
	if err == nil && info.Size() < int64(len(data)) {
		err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(data)))
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("record the change in %s: %w", g.entry.StateFile(), err)
	}
	return &pendingSave{file, append(data, bytes.Repeat([]byte(" "), max(0, int(info.Size())-len(data)))...)}, nil
}

func (p *pendingSave) write() error {
	if p == nil {
		return nil
	}
	_, err := p.file.WriteAt(p.data, 0)
	return err
}

func (p *pendingSave) close() {
	if p != nil {
		p.file.Close()
	}
}

// saveFirst leaves no file rather than an earlier daemon's, which may name other policy files.
func (g *Guard) saveFirst(d desiredState) error {
	save, err := g.prepareSave(g.toSaved(d), nil)
	defer save.close()
	if err == nil {
		err = save.write()
	}
	if err != nil {
		os.Remove(g.entry.StateFile())
	}
	return err
}
