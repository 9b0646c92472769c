package main

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
	"github.com/egressd/egressd/internal/registry"
)

// aims points each remedy at what can still be changed: a running guard, or else the list that
// the guard had, for the next time that it is used.
type aims struct {
	running []registry.Entry
	listed  time.Time
	known   map[string]history.Guard // by cgroup
}

func (a *aims) learn(guard history.Guard) {
	if a.known == nil {
		a.known = map[string]history.Guard{}
	}
	a.known[guard.Cgroup] = guard
}

func (a *aims) of(e event.Event) advice.Aim {
	if time.Since(a.listed) > reconnectPoll {
		a.running, a.listed = registry.List(), time.Now()
	}
	entry, guard := registry.Entry{Name: e.Cgroup}, a.known[e.Cgroup]
	isRunning := slices.Contains(a.running, entry)
	aim := advice.Aim{Member: entry.IsRun() && os.Geteuid() != 0}
	aim.Guard = isRunning && (len(a.running) > 1 || aim.Member)
	switch file := lastPolicyFile(guard.Flags); {
	case aim.Member && guard.Project != "":
		// Without the folder, the remedy would change whichever project the member is in now.
		aim.Project = guard.Project
		if here, _ := unix.Getwd(); filepath.Dir(guard.Project) != here {
			aim.Folder = filepath.Dir(guard.Project)
		}
	case file != "" && (aim.Member || !isRunning):
		// Another user must not choose a file for root to edit, so root gets that user's advice.
		aim.File, aim.Member = file, aim.Member || entry.IsRun() && guard.UID != callerUID()
	}
	return aim
}

// lastPolicyFile returns the file to which an edit goes, or "" for the default one.
func lastPolicyFile(flags []string) (file string) {
	for i := 1; i < len(flags); i++ {
		if flags[i-1] == "--policy" {
			file = flags[i]
		}
	}
	return file
}
