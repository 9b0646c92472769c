// Package config loads a guard's policy from its file, the command line and the managed
// file, and edits policy files in place.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/policy"
)

// Where the policy is read from when no file is named, and the administrator's, which always applies.
const (
	DefaultPath = "/etc/egressd/policy.toml"
	ManagedPath = "/etc/egressd/managed.toml"
)

// Sources is what the policy flags say.
type Sources struct {
	// File is "" for DefaultPath, which may be absent.
	File                 string
	Allow, Deny, Presets []string
	Mode                 string
	// RootOnly refuses a file that anyone but root can change or replace.
	RootOnly bool
}

// Loaded is a policy as it was read.
type Loaded struct {
	// Layers holds the file, the flags and the managed file, ready for policy.New. The layer of
	// an absent file is empty.
	Layers []policy.Layer
	File   string // absolute
	Absent bool
	// Foreign says that File is in another tool's format, which Edit refuses.
	Foreign  bool
	Warnings []string
}

// Load reads a policy. Its error joins every fault, each as "file:line: reason".
func Load(s Sources) (Loaded, error) {
	return machine{defaultPath: DefaultPath, managedPath: ManagedPath}.load(s)
}

// CheckRootOnly returns why Load with RootOnly would refuse a file unread, or nil.
func CheckRootOnly(path string) error { return machine{}.checkRootOnly(path) }

// machine is where the files are, and who besides root may own them: nobody, outside tests.
type machine struct {
	defaultPath, managedPath string
	admin                    uint32
}

func (m machine) load(s Sources) (loaded Loaded, err error) {
	if loaded.File, err = filepath.Abs(cmp.Or(s.File, m.defaultPath)); err != nil {
		return Loaded{}, err
	}
	own, ownErr := m.readOwn(s, &loaded)
	managed, managedErr := m.readManaged()
	var all foreign.List
	for _, list := range []*foreign.List{own, readFlags(s), managed} {
		loaded.Layers = append(loaded.Layers, list.Layer)
		all.Remarks = slices.Concat(all.Remarks, list.Remarks, lint.Hosts(list, nil))
	}
	if err := errors.Join(ownErr, managedErr, all.Err()); err != nil {
		return Loaded{}, err
	}
	loaded.Warnings = foreign.Lines(all.Remarks, foreign.Remark.Concerns)
	return loaded, nil
}

func (m machine) readOwn(s Sources, loaded *Loaded) (*foreign.List, error) {
	file, err := m.open(loaded.File, nil, s.RootOnly)
	if loaded.Absent = errors.Is(err, fs.ErrNotExist); loaded.Absent && s.File == "" {
		return &foreign.List{}, nil
	} else if loaded.Absent {
		return &foreign.List{}, fmt.Errorf("%w; `egressd init` prints a first policy", err)
	} else if err != nil {
		return &foreign.List{}, err
	}
	if loaded.Foreign = file.Format != foreign.Native; !loaded.Foreign && loaded.File != m.managedPath {
		file.Scope = foreign.Project // whatever its name, it locks nothing
	}
	list := foreign.Read(file)
	if loaded.Foreign {
		list.Require(file)
	} else if !file.HasList {
		list.Remarks = append(list.Remarks, foreign.Remark{Source: policy.Source{File: file.Path}, Effect: foreign.Surprise, Message: file.NoList()})
	}
	return list, nil
}

func (m machine) readManaged() (*foreign.List, error) {
	file, err := m.open(m.managedPath, foreign.Native, true)
	if errors.Is(err, fs.ErrNotExist) {
		return &foreign.List{}, nil
	} else if err != nil {
		return &foreign.List{}, err
	}
	list := foreign.Read(file)
	list.Layer.Managed = true
	return list, nil
}

func (m machine) open(path string, format foreign.Format, rootOnly bool) (file *foreign.File, err error) {
	if rootOnly {
		err = m.checkRootOnly(path)
	}
	if err == nil {
		file, err = foreign.Open(path, format)
	}
	if system, ok := errors.AsType[*fs.PathError](err); ok {
		err = system.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func readFlags(s Sources) *foreign.List {
	flags := &foreign.List{}
	for list, texts := range [...][]string{policy.AllowList: s.Allow, policy.DenyList: s.Deny} {
		var entries []foreign.Entry
		for _, text := range texts {
			entries = append(entries, foreign.Entry{Text: text, Source: policy.Source{File: "--" + policy.ListWords[list]}})
		}
		flags.AddRules(policy.Lists[list], entries)
	}
	for _, name := range s.Presets {
		flags.AddPreset(name, policy.Source{File: "--preset"})
	}
	if s.Mode != "" {
		flags.SetMode(s.Mode, policy.Source{File: "--mode"})
	}
	return flags
}
