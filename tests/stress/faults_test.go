//go:build stress

package stress

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// freeze has the kernel refuse the daemon's writes to one of the guard's maps, for good.
func freeze(name string) func(*scene) {
	return func(s *scene) {
		paths, _ := filepath.Glob("/sys/fs/bpf/egressd/*/maps_v*/" + name)
		if len(paths) != 1 {
			s.t.Fatalf("the map %s is at %v", name, paths)
		}
		m, err := ebpf.LoadPinnedMap(paths[0], nil)
		must(s.t, err)
		defer m.Close()
		must(s.t, m.Freeze())
	}
}

func stateFile() string {
	paths, _ := filepath.Glob("/run/egressd/*/state.json")
	return paths[0]
}

// bindOver puts another file in a file's place until the test ends.
func (s *scene) bindOver(path, other string, flags uintptr) {
	must(s.t, unix.Mount(other, path, "", unix.MS_BIND, ""))
	s.t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	must(s.t, unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|flags, ""))
}

// TestAFailureAtEachStepOfAChange makes one change that has a part for every step, with a real
// fault in that step. The command must fail, and leave the guard and the file as they were.
func TestAFailureAtEachStepOfAChange(t *testing.T) {
	for step, fault := range map[string]func(*scene){
		"writing the file":         func(s *scene) { s.bindOver(policyFile, policyFile, unix.MS_RDONLY) },
		"reading the other files":  func(s *scene) { s.Write("/etc/egressd/second.toml", "allow = [") },
		"reserving the record":     func(s *scene) { s.bindOver(stateFile(), stateFile(), unix.MS_RDONLY) },
		"staging the ports":        freeze("ports"),
		"staging the addresses":    freeze("address_rules"),
		"staging the grants":       freeze("grants"),
		"staging the shared grant": freeze("shared_grants"),
		"staging the settings":     freeze("settings"),
		"the switch":               freeze("switches"),
		"writing the record": func(s *scene) { // the file opens, but the daemon may not write
			must(s.t, unix.Prlimit(s.guard.Daemon.PID, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: unix.RLIM_INFINITY}, nil))
		},
	} {
		t.Run(step, func(t *testing.T) {
			s := newScene(t)
			address := s.unlisted.V4.String()
			denials := `deny = ["` + address + `:8000-8100", "listed.test:9"]` + "\n"
			text := policy(address+":8000-8100", "198.51.100.0/24", "listed.test:9-20") + denials
			s.Write(policyFile, text)
			second := s.Write("/etc/egressd/second.toml", "allow = []\n")
			s.guard.Daemon = s.Outside.Start(lab.Binary(), "attach", "--cgroup", guarded, "--policy", second, "--policy", policyFile)
			s.guard.Daemon.Await("guarding")
			s.guard.Control("allow", "brief.test", "--for", "1h").OK()
			s.fetch("https://brief.test").OK()
			s.keepWorking()
			s.keepTrespassing()
			rules := func() string {
				return s.guard.Control("explain", "brief.test", "listed.test:9", "listed.test:7", address+":8050").Stdout
			}
			before := rules()

			fault(s)
			s.guard.Control("forget", "brief.test", "listed.test:7", "listed.test:9", address+":8000-8100").Exits(2)
			if now, _ := os.ReadFile(policyFile); string(now) != text {
				t.Errorf("the file now holds %q", now)
			}
			if after := rules(); after != before {
				t.Errorf("the rules were\n%s\nand are\n%s", before, after)
			}
			if saved, _ := os.ReadFile(stateFile()); !strings.Contains(string(saved), "brief.test") {
				t.Errorf("the next daemon would start from %s", saved)
			}
			s.fetch("https://brief.test").OK()
			s.finish()
			s.guard.Daemon.Stop(syscall.SIGKILL)
		})
	}
}
