// Package config loads a guard's policy from its files, the command line and the managed
// file, and edits policy files in place.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/config/lint"
	"github.com/egressd/egressd/policy"
)

// Where the policy is read from when no file is named, and the administrator's, which always applies.
const (
	DefaultPath = "/etc/egressd/policy.toml"
	ManagedPath = "/etc/egressd/managed.toml"
)

// Loaded is a policy as it was read.
type Loaded struct {
	// Layers holds the files, the copies, the flags and the managed file in that order, ready for
	// policy.New. Files in one other tool's format make one layer, merged as that tool would.
	Layers []policy.Layer
	Files  []string // absolute; DefaultPath if none was named
	// File is the last of Files, to which an edit goes.
	File string
	// Absent says that File is DefaultPath, and does not exist. Its layer is then empty.
	Absent bool
	// Foreign says that File is in another tool's format, which Edit refuses.
	Foreign  bool
	Warnings []string

	versions []version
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

// Parse reads one policy in egressd's own keys, written as TOML or JSON. Only a managed one may
// set managed_only. Its error is like that of Load.
func Parse(name string, data []byte, managed bool) (layer policy.Layer, warnings []string, err error) {
	file := foreign.Parse(name, data, foreign.Native)
	if json.Valid(data) {
		dropLines(file.Root)
	}
	list := readNative(file, managed)
	list.Layer.Managed = managed
	warnings, err = review(list)
	return list.Layer, warnings, err
}

// dropLines keeps line numbers out of the messages about JSON, which comes from a program and not from a file.
func dropLines(node *document.Node) {
	if node == nil {
		return
	}
	node.Line = 0
	for _, child := range node.Children {
		dropLines(child)
	}
}

func (m machine) load(s Sources) (loaded Loaded, err error) {
	files, filesErr := m.readFiles(s, &loaded)
	for _, copied := range s.Copies {
		if data, err := loaded.read(copied); err == nil {
			files = append(files, foreign.Parse(copied.Name, data, nil))
		} else if !errors.Is(err, fs.ErrNotExist) {
			filesErr = errors.Join(filesErr, err)
		}
	}
	managed, managedErr := m.readManaged(&loaded)
	lists := append(m.readLists(files), readFlags(s), managed)
	if loaded.Absent {
		lists = slices.Insert(lists, 0, &foreign.List{})
	}
	for _, list := range lists {
		loaded.Layers = append(loaded.Layers, list.Layer)
	}
	loaded.Warnings, err = review(lists...)
	if err := errors.Join(filesErr, managedErr, err); err != nil {
		return Loaded{}, err
	}
	return loaded, nil
}

// review returns what a user must hear about lists that are put to use.
func review(lists ...*foreign.List) (warnings []string, err error) {
	var all foreign.List
	for _, list := range lists {
		all.Remarks = slices.Concat(all.Remarks, list.Remarks, lint.Hosts(list, nil))
	}
	return foreign.Lines(all.Remarks, foreign.Remark.Concerns), all.Err()
}

func (m machine) readFiles(s Sources, loaded *Loaded) (files []*foreign.File, err error) {
	paths, open := s.Files, s.Open
	if len(paths) == 0 {
		paths, open = []string{m.defaultPath}, nil
	}
	var problems []error
	for _, path := range paths {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		loaded.File, loaded.Files = path, append(loaded.Files, path)
		data, err := loaded.read(m.onDisk(path, open, s.RootOnly))
		switch isAbsent := errors.Is(err, fs.ErrNotExist); {
		case isAbsent && len(s.Files) == 0:
			loaded.Absent = true
		case isAbsent:
			problems = append(problems, fmt.Errorf("%w; `egressd init` prints a first policy", err))
		case err != nil:
			problems = append(problems, err)
		default:
			file := foreign.Parse(path, data, nil)
			files, loaded.Foreign = append(files, file), file.Format != foreign.Native
		}
	}
	return files, errors.Join(problems...)
}

// readLists returns a list for each of egressd's files, and one for each other tool, in the
// place of that tool's last file.
func (m machine) readLists(files []*foreign.File) []*foreign.List {
	var lists []*foreign.List
	byTool := map[foreign.Format][]*foreign.File{}
	for i, file := range files {
		if file.Format == foreign.Native {
			lists = append(lists, m.readOwn(file))
			continue
		}
		group := slices.Insert(byTool[file.Format], 0, file) // foreign.Read takes the highest first
		byTool[file.Format] = group
		if !slices.ContainsFunc(files[i+1:], func(later *foreign.File) bool { return later.Format == file.Format }) {
			list := foreign.Read(group...)
			list.Require(group...)
			lists = append(lists, list)
		}
	}
	return lists
}

func (m machine) readOwn(file *foreign.File) *foreign.List {
	list := readNative(file, file.Path == m.managedPath)
	if !file.HasList {
		list.Remarks = append(list.Remarks, foreign.Remark{Source: policy.Source{File: file.Path}, Effect: foreign.Surprise, Message: file.NoList()})
	}
	return list
}

// readNative lets only a managed file lock the others, whatever a file's name.
func readNative(file *foreign.File, managed bool) *foreign.List {
	if file.Scope = foreign.Project; managed {
		file.Scope = foreign.Managed
	}
	return foreign.Read(file)
}

func (m machine) readManaged(loaded *Loaded) (*foreign.List, error) {
	data, err := loaded.read(m.onDisk(m.managedPath, nil, true))
	if errors.Is(err, fs.ErrNotExist) {
		return &foreign.List{}, nil
	} else if err != nil {
		return &foreign.List{}, err
	}
	list := readNative(foreign.Parse(m.managedPath, data, foreign.Native), true)
	list.Layer.Managed = true
	return list, nil
}

// onDisk returns the way to read a file. A nil open stands for os.OpenFile.
func (m machine) onDisk(path string, open foreign.Opener, rootOnly bool) Copy {
	if open == nil {
		open = os.OpenFile
	}
	return Copy{path, func() ([]byte, error) {
		if rootOnly {
			if err := m.checkRootOnly(path); err != nil {
				return nil, err
			}
		}
		return foreign.ReadFileWith(open, path)
	}}
}

// read returns a file's content, and notes its version for Stale.
func (l *Loaded) read(file Copy) ([]byte, error) {
	data, v, err := readVersion(file)
	l.versions = append(l.versions, v)
	if system, ok := errors.AsType[*fs.PathError](err); ok {
		err = system.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return data, nil
}
