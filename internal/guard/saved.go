//go:build linux

package guard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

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
		saved.Sources = new(d.sources) // a pointer into d would keep all its rules alive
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
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(data)) == 0 {
		return saved, nil
	}
	if bytes.HasPrefix(data, []byte("[")) { // beside maps_v1, the file is the list of rules alone
		return saved, json.Unmarshal(data, &saved.Temporary)
	}
	return saved, errors.Join(err, json.Unmarshal(data, &saved))
}

// pendingSave is a write of the state file that is known to fit. The file is written in place and
// never shrinks, so a change that takes something out needs no room that an agent could fill.
type pendingSave struct {
	file *os.File
	data []byte
}

// prepareSave writes old again, padded to the length of next. It returns nil if there is nothing to
// save, as for a run, whose guard ends with its daemon.
func (g *Guard) prepareSave(next, old []byte) (*pendingSave, error) {
	if g.entry.IsRun() || bytes.Equal(next, old) {
		return nil, nil
	}
	file, err := os.OpenFile(g.entry.StateFile(), os.O_WRONLY|os.O_CREATE, 0o600)
	var size int64
	if err == nil {
		size, err = file.Seek(0, io.SeekEnd)
	}
	padded := func(data []byte) []byte {
		return append(data, bytes.Repeat([]byte(" "), max(int(size), len(next), len(old))-len(data))...)
	}
	if err == nil {
		_, err = file.WriteAt(padded(old), 0)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("record the change: %w", err)
	}
	return &pendingSave{file, padded(next)}, nil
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
	save, err := g.prepareSave(nil, g.toSaved(d).encode()) // preparing writes the old state, and here that is all
	if save.close(); err != nil {
		os.Remove(g.entry.StateFile())
	}
	return err
}
