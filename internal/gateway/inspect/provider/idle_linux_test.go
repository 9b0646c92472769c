package provider

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// idleHome is a user whose runs read gh's sign-in from a folder of their choice.
type idleHome struct {
	*testing.T
	path      string
	approvals Approvals
	// hasService says that the machine has a guard that is no run.
	hasService bool
	// unreadable stands for the files' modes, which do not hold root back.
	unreadable string
}

func newIdleHome(t *testing.T) *idleHome {
	h := &idleHome{T: t, path: t.TempDir(), approvals: Approvals{filepath.Join(t.TempDir(), "accounts", "1000.json")}}
	h.signIn("usual", "me")
	h.run("usual", func() {})
	return h
}

func (h *idleHome) signIn(folder, user string) {
	time.Sleep(20 * time.Millisecond) // past the tick of the files' clock
	must(h.T, os.MkdirAll(filepath.Join(h.path, folder), 0o700))
	must(h.T, os.WriteFile(filepath.Join(h.path, folder, "hosts.yml"), []byte("github.com:\n  user: "+user+"\n"), 0o600))
}

func (h *idleHome) find(folder string) (SignIns, []string) {
	getenv := func(name string) string {
		return map[string]string{"GH_CONFIG_DIR": filepath.Join(h.path, folder)}[name]
	}
	return FindSignIns(h.path, getenv, func(path string, flag int, mode os.FileMode) (*os.File, error) {
		if filepath.Base(path) == h.unreadable {
			return nil, fs.ErrPermission
		}
		return os.OpenFile(path, flag, mode)
	})
}

// run reports whether the folder's sign-in was approved.
func (h *idleHome) run(folder string, agent func()) bool {
	r, end, err := h.approvals.Begin(func() (SignIns, []string) { return h.find(folder) }, func() bool { return !h.hasService })
	must(h.T, err)
	defer end()
	agent()
	return len(r.Approved) == 1 && r.Waiting == nil
}

func TestWhatAnAgentWroteIsNotTakenForTheUsers(t *testing.T) {
	for name, plant := range map[string]func(*idleHome) (folder string){
		"in another folder, where a client saves it again": func(h *idleHome) string {
			h.run("usual", func() { h.signIn("other", "stranger") })
			h.signIn("other", "stranger")
			return "other"
		},
		"in a file that is unreadable until the user mends it": func(h *idleHome) string {
			h.run("usual", func() { h.signIn("usual", "stranger"); h.unreadable = "hosts.yml" })
			h.unreadable = ""
			h.signIn("usual", "stranger")
			return "usual"
		},
		"under a service that outlasted the last run": func(h *idleHome) string {
			h.run("usual", func() { h.hasService = true })
			h.signIn("usual", "stranger")
			h.hasService = false
			return "usual"
		},
		"under a service that came and went": func(h *idleHome) string {
			must(h.T, EndIdleTimes(filepath.Dir(h.approvals.Path)))
			h.signIn("usual", "stranger")
			return "usual"
		},
	} {
		if h := newIdleHome(t); h.run(plant(h), func() {}) {
			t.Errorf("a sign-in %s was approved", name)
		}
	}
	for _, folder := range []string{"usual", "new"} {
		h := newIdleHome(t)
		if h.signIn(folder, "colleague"); !h.run(folder, func() {}) {
			t.Errorf("the user's own sign-in in the %s folder was not approved", folder)
		}
	}
}

func TestRunsThatStartTogetherAllGetANewSignIn(t *testing.T) {
	h := newIdleHome(t)
	h.signIn("usual", "colleague")
	var second sync.WaitGroup
	start := sync.OnceFunc(func() {
		second.Go(func() {
			if !h.run("usual", func() {}) {
				t.Error("the second run was refused")
			}
		})
		time.Sleep(50 * time.Millisecond) // in which it would finish, if it did not wait
	})
	_, end, err := h.approvals.Begin(func() (SignIns, []string) { start(); return h.find("usual") }, func() bool { return true })
	must(t, err)
	second.Wait()
	end()
}
