// Package cgroup finds, creates and removes groups in the cgroup v2 hierarchy,
// on unified and hybrid layouts, with or without systemd, and inside a cgroup
// namespace.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"
)

// Group is a cgroup as it was when it was looked up.
type Group struct {
	// Name is the path below the cgroup v2 mount, with no leading slash:
	// "agent.slice", "ai.slice/ai-agents.slice". The root's is "".
	Name string
	// Path is the group's directory.
	Path string
	// ID is the kernel's number for the group, or 0 if it does not exist. A
	// group that is removed and made again has a new one.
	ID uint64
}

// Of returns the group of a process. For a process outside the mounted part of
// the hierarchy it has a Name that starts with "..", and no Path or ID.
func Of(pid int) (Group, error) {
	t, err := mounted()
	if err != nil {
		return Group{}, err
	}
	procPath, err := procPathOf(pid)
	if err != nil {
		return Group{}, fmt.Errorf("finding the cgroup of process %d: %w", pid, err)
	}
	return t.group(t.nameOf(procPath))
}

// procPathOf returns a process's cgroup as /proc spells it. The library's cgroup2 package would do
// this too, but adds megabytes to every daemon.
func procPathOf(pid int) (string, error) {
	_, path, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err == nil && path == "" {
		return "", errors.New("it is in no cgroup v2")
	}
	return path, err
}

// Contains reports whether other is g or lies below it.
func (g Group) Contains(other Group) bool {
	if g.Name == "" {
		return !outside(other.Name)
	}
	_, ok := below(g.Name, other.Name)
	return ok
}

// IsRun reports whether NewRun made g.
func (g Group) IsRun() bool { return strings.HasPrefix(filepath.Base(g.Path), RunPrefix) }

// IsJob reports whether NewJob made g.
func (g Group) IsJob() bool { return strings.HasPrefix(filepath.Base(g.Name), jobPrefix) }

// InKubernetes reports whether g is a pod's, or lies in one.
func (g Group) InKubernetes() bool { return strings.Contains(g.Path, "kubepods") }

// IsFrozen reports whether g, or a group above it, has been told to freeze.
func (g Group) IsFrozen() bool {
	for dir := g.Path; isCgroup2(dir); dir = filepath.Dir(dir) {
		if setting, _ := os.ReadFile(filepath.Join(dir, "cgroup.freeze")); string(setting) == "1\n" {
			return true
		}
	}
	return false
}

// Procs lists the processes in g and below it, less those that this PID
// namespace cannot see. Groups may come and go meanwhile; an absent g has none.
func (g Group) Procs() ([]int, error) { return g.ProcsExcept(nil) }

// ProcsExcept is Procs, less the groups whose ids skip accepts and all below them.
func (g Group) ProcsExcept(skip func(id uint64) bool) ([]int, error) {
	var all []int
	err := filepath.WalkDir(g.Path, func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			if info := new(unix.Stat_t); skip != nil && unix.Stat(dir, info) == nil && skip(info.Ino) {
				return filepath.SkipDir
			}
			var pids []int
			pids, err = readProcs(dir)
			all = append(all, pids...)
		}
		// A threaded group refuses the read: its parent lists its processes.
		if gone(err) || errors.Is(err, unix.EOPNOTSUPP) {
			return nil
		}
		return err
	})
	return all, err
}

// IDs lists the ids of g and of the groups below it.
func (g Group) IDs() []uint64 {
	var ids []uint64
	_ = filepath.WalkDir(g.Path, func(dir string, entry fs.DirEntry, err error) error {
		var info unix.Stat_t
		if err == nil && entry.IsDir() && unix.Stat(dir, &info) == nil {
			ids = append(ids, info.Ino)
		}
		return nil // groups come and go
	})
	return ids
}

func readProcs(dir string) ([]int, error) {
	text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// gone reports whether err says that a group was removed, before or after one
// of its files was opened.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}
