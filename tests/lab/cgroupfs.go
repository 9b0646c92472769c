package lab

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// This file does not use egressd's own cgroup package: the seal must hold
// whatever faults the code under test has.

// CgroupRoot is where the lab's own cgroup v2 tree is mounted.
const CgroupRoot = "/sys/fs/cgroup"

// ownCgroup returns the folder of the calling process's v2 cgroup.
func ownCgroup() (string, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, path, _ := strings.Cut("\n"+string(membership), "\n0::")
	for _, root := range []string{CgroupRoot, hybridRoot} {
		var stat unix.Statfs_t
		if unix.Statfs(root, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return filepath.Join(root, strings.TrimSpace(path)), nil
		}
	}
	return "", fmt.Errorf("cgroup v2 is mounted neither on %s nor on %s", CgroupRoot, hybridRoot)
}

func populated(group string) bool {
	events, _ := os.ReadFile(filepath.Join(group, "cgroup.events"))
	return bytes.Contains(events, []byte("populated 1"))
}

func killCgroup(group string) error {
	return os.WriteFile(filepath.Join(group, "cgroup.kill"), []byte("1"), 0)
}

// destroyCgroup ends every process in and below group, and removes it.
func destroyCgroup(group string) error {
	for deadline := time.Now().Add(Patience); ; time.Sleep(2 * time.Millisecond) {
		_ = killCgroup(group) // The removal fails too if this mattered.
		err := removeCgroup(group)
		if err == nil || errors.Is(err, fs.ErrNotExist) && !exists(group) {
			return nil
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}

func destroyChildren(group string) error {
	return eachChild(group, destroyCgroup)
}

func removeCgroup(group string) error {
	if err := eachChild(group, removeCgroup); err != nil {
		return err
	}
	return os.Remove(group)
}

func eachChild(group string, do func(string) error) error {
	entries, err := os.ReadDir(group)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, do(filepath.Join(group, entry.Name())))
		}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
