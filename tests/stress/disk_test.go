//go:build stress

package stress

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// shrinkDisks gives each folder that egressd writes to a small file system. The lab has its own
// tmpfs on the first two already.
func (s *scene) shrinkDisks() (folders []string) {
	s.t.Helper()
	const small = "size=8m,mode=755"
	folders = []string{"/run", "/var/log", filepath.Dir(policyFile)}
	must(s.t, unix.Mount("tmpfs", folders[2], "tmpfs", 0, small))
	s.t.Cleanup(func() { must(s.t, unix.Unmount(folders[2], unix.MNT_DETACH)) })
	for _, folder := range folders {
		must(s.t, unix.Mount("", folder, "", unix.MS_REMOUNT, small))
	}
	s.Write(policyFile, policy())
	return folders
}

func (s *scene) fill(folders []string) (free func()) {
	s.t.Helper()
	for _, folder := range folders {
		file, err := os.Create(filepath.Join(folder, "ballast"))
		must(s.t, err)
		if _, err := io.Copy(file, lab.Pattern(16<<20)); !errors.Is(err, unix.ENOSPC) {
			s.t.Fatalf("%s is not full: %v", folder, err)
		}
		must(s.t, file.Close())
	}
	return func() {
		for _, folder := range folders {
			must(s.t, os.Remove(filepath.Join(folder, "ballast")))
		}
	}
}

func TestFullDisk(t *testing.T) {
	s := newScene(t)
	folders := s.shrinkDisks()
	s.attach(lab.Binary())
	s.keepWorking()
	s.keepTrespassing()
	free := s.fill(folders)

	s.flood("denials", size(50_000, 2000), stubResolver, s.unlisted.V4)
	s.wantListedHostsWork()
	s.guard.Control("allow", "extra.test").Exits(2).Says("no space left")
	if text, err := os.ReadFile(policyFile); err != nil || string(text) != policy() {
		t.Fatalf("the failed edit left %q, %v", text, err)
	}
	s.fetch("https://extra.test").Fails()
	s.guard.Control("allow", "brief.test", "--for", "1h").OK()
	s.fetch("https://brief.test").OK()
	s.guard.Control("reload").OK()

	s.stopAll(s.guard.Daemon)
	s.attach(lab.Binary())
	s.wantListedHostsWork()
	// A new guard is whole or its command never starts.
	s.Egressd("run", "--", "curl", "https://"+s.unlisted.V4.String()).Exits(125).Says("no space left")

	free()
	s.guard.Control("allow", "extra.test").OK()
	s.fetch("https://extra.test").OK()
	s.finish()
}

func TestTheHistoryCountsWhatAFullDiskLost(t *testing.T) {
	s := newScene(t)
	folders := s.shrinkDisks()
	s.attach(lab.Binary())
	s.keepWorking()
	_, live := s.follow()
	const batch = 2000
	s.flood("denials", batch, stubResolver, s.unlisted.V4)
	free := s.fill(folders)
	s.flood("denials", batch, stubResolver, s.unlisted.V4)
	s.Eventually("tail to account for every denial", func() bool { return live.total() == 2*batch })
	free()
	s.flood("denials", batch, stubResolver, s.unlisted.V4)

	var history *tally
	s.Eventually("the history to account for every denial", func() bool {
		history = new(tally)
		history.read(strings.NewReader(s.guard.Control("tail", "--json", "--no-follow").OK().Stdout))
		return history.total() >= 3*batch
	})
	t.Logf("the history: %d counted + %d lost, of %d", history.counted.Load(), history.lost.Load(), 3*batch)
	if history.total() != 3*batch || history.lost.Load() == 0 || history.unreadable.Load() > 0 {
		t.Errorf("want an exact sum, a loss and only whole lines; %d lines are unreadable", history.unreadable.Load())
	}
	s.finish()
}
