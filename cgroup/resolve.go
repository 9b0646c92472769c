package cgroup

import (
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const sliceSuffix = ".slice"

// Resolve finds the group that spec names: a systemd unit, a path below the
// cgroup v2 mount, or an absolute path. It creates nothing, and a group that
// does not exist is no error.
func Resolve(spec string) (Group, error) {
	t, err := mounted()
	if err != nil {
		return Group{}, err
	}
	name, err := t.parse(strings.TrimSpace(spec))
	if err != nil {
		return Group{}, fmt.Errorf("cgroup %q: %w", spec, err)
	}
	return t.group(name)
}

func (t tree) parse(spec string) (name string, err error) {
	trimmed := strings.TrimRight(spec, "/")
	switch {
	case strings.ContainsFunc(spec, unicode.IsControl) || slices.Contains(strings.Split(spec, "/"), ".."):
		return "", fmt.Errorf(`a name holds no ".." and no control character: give a slice such as agent.slice, or a path below %s`, t.dir)
	case path.IsAbs(spec):
		return t.parseAbsolute(path.Clean(spec))
	case strings.Contains(trimmed, "/"):
		return joinName(spec), nil
	case path.Ext(trimmed) == sliceSuffix:
		return expandSlice(trimmed)
	case madeBySystemd(trimmed):
		return t.findUnit(trimmed), nil
	}
	return joinName(spec), nil
}

// parseAbsolute takes a directory, or a path as /proc/PID/cgroup and systemctl
// print it. A stray path such as /tmp/x is neither, and must not become a group.
func (t tree) parseAbsolute(spec string) (string, error) {
	if name, ok := below(t.dir, spec); ok {
		return name, nil
	}
	name := t.nameOf(spec)
	top, _, _ := strings.Cut(name, "/")
	if !outside(name) && (path.Ext(top) == sliceSuffix || isCgroup2(filepath.Join(t.dir, top))) {
		return name, nil
	}
	return "", fmt.Errorf("not in the cgroup v2 hierarchy: give a slice such as agent.slice, or a path below %s", t.dir)
}

// expandSlice nests a slice as systemd does: a-b.slice is a.slice/a-b.slice.
func expandSlice(unit string) (string, error) {
	stem := strings.TrimSuffix(unit, sliceSuffix)
	if stem == "-" {
		return "", nil
	}
	words := strings.Split(stem, "-")
	if slices.Contains(words, "") {
		return "", fmt.Errorf("a slice's name is words joined by single dashes, as in ai-agents%s", sliceSuffix)
	}
	var name string
	for i := range words {
		name = path.Join(name, strings.Join(words[:i+1], "-")+sliceSuffix)
	}
	return name, nil
}

// madeBySystemd reports whether name is a unit that has a group only while it runs.
func madeBySystemd(name string) bool {
	return path.Ext(name) == ".service" || path.Ext(name) == ".scope"
}

// findUnit looks through the slices for a service or scope. One that is not
// running keeps its bare name.
func (t tree) findUnit(unit string) string {
	name := unit
	_ = filepath.WalkDir(t.dir, func(dir string, entry fs.DirEntry, _ error) error {
		switch {
		case entry == nil || !entry.IsDir() || dir == t.dir:
		case entry.Name() == unit:
			name, _ = below(t.dir, dir)
			return fs.SkipAll
		case path.Ext(dir) != sliceSuffix:
			return fs.SkipDir
		}
		return nil
	})
	return name
}
